"""Finds the fastest of many contenders in few runs, on a machine whose speed drifts.

Contenders run in rounds, each in a new order, so that drift favours none. Heats halve the field, a final ranks what is
left, and a duel on fresh samples then tells whether the first is really ahead, or was just the luckiest of many.
"""

import math
import random
import statistics
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from tegula.bench.timing import speedup

Contender = TypeVar("Contender", bound=Hashable)

FINALISTS = 10
_SHORTEST_SAMPLE_SECONDS = 5e-4
_MOST_CALLS = 1000
# Noise seldom doubles a contender's best time.
_HOPELESS = 2.0
_FEWEST_ROUNDS = {"heat": 1, "final": 5, "duel": 11}
_MOST_ROUNDS = 101
_SHARE_OF_TIME = {"heat": 0.125, "final": 0.3, "duel": 0.2}
# A lead counts if it is this large in the median round, and wins more rounds than a coin would by this many deviations.
_LEAST_SPEEDUP = 1.03
_LEAST_DEVIATIONS = 2.5


class Lead(NamedTuple):
    speedup: float
    is_real: bool


class Race(Generic[Contender]):
    def __init__(
        self,
        time: Callable[[Contender, int], float],
        first_times: dict[Contender, float],
        seconds: float,
        on_step: Callable[[str], None],
    ) -> None:
        """`time` gives the seconds for each of so many calls, and `first_times` what it gave for a single one."""
        self._time, self._seconds, self._on_step = time, seconds, on_step
        self._random = random.Random(0)
        self._least = dict(first_times)
        self.samples = {contender: [first] for contender, first in first_times.items()}
        """Each contender's times in the last heat or final that it ran in."""

    def median(self, contender: Contender) -> float:
        return statistics.median(self.samples[contender])

    def rank(self, field: Sequence[Contender], seeded: Sequence[Contender]) -> list[Contender]:
        """The finalists of the field, fastest first. The seeded run in the final, whether in the field or not."""
        field = list(field)
        # A first call that is long enough is as good a sample as any.
        has_run = min(self._least.values()) >= 10 * _SHORTEST_SAMPLE_SECONDS
        while len(field) > FINALISTS:
            if not has_run:
                self.samples |= self._rounds("heat", field)
            has_run = False
            # Other work on the machine only ever adds time, so among few samples the least says most.
            field.sort(key=self._least.__getitem__)
            hopeful = sum(self._least[each] <= _HOPELESS * self._least[field[0]] for each in field)
            del field[max(min(hopeful, len(field) // 2), FINALISTS) :]
        self.samples |= self._rounds("final", list(dict.fromkeys([*field, *seeded])))
        return sorted(dict.fromkeys([*field, *seeded]), key=self.median)

    def duel(self, contenders: Sequence[Contender]) -> Callable[[Contender, Contender], Lead]:
        """Returns a function that tells how far one of them leads another."""
        distinct = list(dict.fromkeys(contenders))
        times = self._rounds("duel", distinct) if len(distinct) > 1 else {distinct[0]: [1.0]}

        def lead(one: Contender, other: Contender) -> Lead:
            ratio = speedup(times[one], times[other])
            signs = [1 if own < theirs else -1 for own, theirs in zip(times[one], times[other], strict=True)]
            is_steady = sum(signs) >= _LEAST_DEVIATIONS * math.sqrt(len(signs))
            # While cores are scarce, whatever uses fewer threads wins most rounds, but not the undisturbed ones.
            return Lead(ratio, ratio >= _LEAST_SPEEDUP and is_steady and min(times[one]) < min(times[other]))

        return lead

    def _rounds(self, stage: str, field: Sequence[Contender]) -> dict[Contender, list[float]]:
        calls = {each: min(math.ceil(_SHORTEST_SAMPLE_SECONDS / self._least[each]), _MOST_CALLS) for each in field}
        times: dict[Contender, list[float]] = {each: [] for each in field}
        left = self._seconds * _SHARE_OF_TIME[stage]
        for done in range(_MOST_ROUNDS):
            if done >= _FEWEST_ROUNDS[stage] and left <= 0:
                break
            for each in self._random.sample(field, len(field)):
                self._on_step(f"{stage} of {len(field)}")
                if calls[each] > 1:
                    # A short call shows where the previous contender left the data, and how long the threads idled.
                    self._time(each, 1)
                times[each].append(seconds := self._time(each, calls[each]))
                self._least[each] = min(self._least[each], seconds)
                left -= seconds * calls[each]
        return times
