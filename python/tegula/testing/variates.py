"""The samplers' definitions in plain Python, one draw at a time, as their papers give them."""

import itertools
import math
from collections.abc import Iterator, Sequence

DISTRIBUTIONS = "cauchy exponential geometric log_normal binomial poisson gamma dirichlet multinomial".split()  # noqa: SIM905
"""The place of each is the last word of its counters."""

_WORD = 2**32


def philox(counter: Sequence[int], key: int) -> list[int]:
    a, b, c, d = counter
    high_key, low_key = divmod(key % _WORD**2, _WORD)
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * a, _WORD), divmod(0xCD9E8D57 * c, _WORD)
        a, b, c, d = high1 ^ b ^ low_key, low1, high0 ^ d ^ high_key, low0
        low_key, high_key = (low_key + 0x9E3779B9) % _WORD, (high_key + 0xBB67AE85) % _WORD
    return [a, b, c, d]


def words(name: str, seed: int, place: int, turn: int) -> list[int]:
    return philox([place % _WORD, place // _WORD, turn, DISTRIBUTIONS.index(name)], seed)


def uniforms(name: str, seed: int, place: int) -> Iterator[float]:
    return ((word + 0.5) / _WORD for turn in itertools.count() for word in words(name, seed, place, turn))


def fine_uniform(seed: int, place: int) -> float:
    high, low, *_ = words("multinomial", seed, place, 0)
    return ((high << 20 | low >> 12) + 0.5) / 2**52


def log_gamma(source: Iterator[float], shape: float) -> float:
    """The logarithm of a draw by Marsaglia and Tsang's method."""
    if shape < 1:
        return math.log(next(source)) / shape + log_gamma(source, shape + 1)
    d = shape - 1 / 3
    while True:
        x, y = 2 * next(source) - 1, 2 * next(source) - 1
        if (square := x * x + y * y) >= 1:
            continue
        x *= math.sqrt(-2 * math.log(square) / square)
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(next(source)) < x * x / 2 + d * (1 - v + math.log(v)):
            return math.log(d * v)


def _inverse(uniform: float, masses: Iterator[float]) -> int:
    return next(k for k, total in enumerate(itertools.accumulate(masses)) if total >= uniform)


def _candidates(source: Iterator[float], a: float, b: float, centre: float) -> Iterator[tuple[int, float]]:
    """Hormann's transformed rejection with no squeeze: each candidate, and its height under the hat."""
    for uniform, height in zip(source, source, strict=True):
        u = uniform - 0.5
        edge = 0.5 - abs(u)
        yield math.floor((2 * a / edge + b) * u + centre), height / (a / edge**2 + b)


def poisson(source: Iterator[float], mean: float) -> int:
    def mass(k: int) -> float:
        return math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) if k >= 0 else 0

    if mean < 10:
        return _inverse(next(source), map(mass, itertools.count())) if mean else 0
    b = 0.931 + 2.53 * math.sqrt(mean)
    candidates = _candidates(source, -0.059 + 0.02483 * b, b, mean + 0.43)
    return next(k for k, height in candidates if height * (1.1239 + 1.1328 / (b - 3.4)) <= mass(k))


def binomial(source: Iterator[float], count: float, chance: float) -> float:
    def mass(k: int) -> float:
        if not 0 <= k <= count:
            return 0
        ways = math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)
        return math.exp(ways + k * math.log(chance) + (count - k) * math.log1p(-chance))

    if chance > 0.5:
        return count - binomial(source, count, 1 - chance)
    if count * chance < 10:
        return _inverse(next(source), map(mass, itertools.count())) if chance else 0
    deviation = math.sqrt(count * chance * (1 - chance))
    b = 1.15 + 2.53 * deviation
    top = (2.83 + 5.1 / b) * deviation * mass(math.floor((count + 1) * chance))
    candidates = _candidates(source, -0.0873 + 0.0248 * b + 0.01 * chance, b, count * chance + 0.5)
    return next(k for k, height in candidates if height * top <= mass(k))
