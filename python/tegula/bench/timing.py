"""Timing on a machine whose speed drifts."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

Work = Callable[[], object]

_SHORTEST_SAMPLE_SECONDS = 5e-3
FEWEST_ROUNDS = 3


def _seconds_per_call(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def time_in_turn(contenders: Sequence[Work], seconds: float) -> list[list[float]]:
    """Each contender's seconds per call in each round, over rounds that last about this long together.

    Taking turns exposes all to the same busy neighbours. A turn keeps the better of two samples, since the first may
    find the caches, and the cores, as the previous contender left them.
    """
    for work in contenders:
        work()
    batches = [math.ceil(_SHORTEST_SAMPLE_SECONDS / _seconds_per_call(work, 1)) for work in contenders]
    times: list[list[float]] = [[] for _ in contenders]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < FEWEST_ROUNDS or time.perf_counter() < deadline:
        for work, calls, samples in zip(contenders, batches, times, strict=True):
            samples.append(min(_seconds_per_call(work, calls), _seconds_per_call(work, calls)))
    return times


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The median of the rounds' ratios, which drift moves far less than it moves a ratio of medians."""
    return statistics.median(other / own for own, other in zip(ours, theirs, strict=True))
