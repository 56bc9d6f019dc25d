"""Timing on the current GPU, by events around the replay of a graph, so that Python is out of the figure."""

import math
import time
from collections.abc import Sequence
from functools import partial

import torch

from tegula.bench.limits import UNCACHED_BYTES, Limits
from tegula.bench.timing import FEWEST_ROUNDS, Work
from tegula.testing.gpu import capture
from tegula.testing.inputs import Draw

_SHORTEST_REPLAY_SECONDS = 1e-3
# Beside a replay this long, the time that it takes to launch is nothing.
_LONG_REPLAY_SECONDS = 2e-2
_PRODUCT_SIZE = 8192
_COPIES = 10


def _seconds_of(work: Work, *, twice: bool) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    if twice:
        work()  # It keeps the GPU busy while the one that counts is launched.
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


class _Replay:
    """A graph of as many calls as events can time well."""

    def __init__(self, work: Work) -> None:
        self._graph, _ = capture(work)
        self._calls, self._is_short = 1, False
        self._is_short = self.seconds_per_call() < _LONG_REPLAY_SECONDS
        calls = math.ceil(_SHORTEST_REPLAY_SECONDS / self.seconds_per_call()) if self._is_short else 1

        def repeated() -> None:
            for _ in range(calls):
                work()

        if calls > 1:
            self._calls, (self._graph, _) = calls, capture(repeated)

    def seconds_per_call(self) -> float:
        return _seconds_of(self._graph.replay, twice=self._is_short) / self._calls


def time_in_turn(contenders: Sequence[Work], seconds: float) -> list[list[float]]:
    """As `timing.time_in_turn`. Each contender must have run before, since it cannot tune itself inside a graph."""
    replays = [_Replay(work) for work in contenders]
    times: list[list[float]] = [[] for _ in contenders]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < FEWEST_ROUNDS or time.perf_counter() < deadline:
        for replay, samples in zip(replays, times, strict=True):
            samples.append(replay.seconds_per_call())
    del replay, replays
    torch.cuda.empty_cache()  # Nothing else can use the memory that the graphs held.
    return times


def measure_limits(device: torch.device, seconds: float) -> Limits:
    """On random data, since zeros draw less power and so run faster."""
    draw = Draw("bf16", device=device)
    source, (a, b) = draw.normal(UNCACHED_BYTES // 2), draw.normal(2, _PRODUCT_SIZE, _PRODUCT_SIZE)
    multiply, copy = partial(torch.mm, a, b.mT), partial(torch.empty_like(source).copy_, source)
    multiply()
    # The copy comes before the product's heat. It is not captured: in a graph, an H200 copies at 0.63 of its speed.
    copy_time = min(_seconds_of(copy, twice=True) for _ in range(_COPIES))
    (multiply_times,) = time_in_turn([multiply], seconds)
    return Limits(2 * _PRODUCT_SIZE**3 / min(multiply_times), 2 * source.nbytes / copy_time)
