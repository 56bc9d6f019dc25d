"""The race, on clocks that the tests make up."""

import itertools
import random

import pytest

from tegula.gemm.race import FINALISTS, Race


class Machine:
    def __init__(self, times, slowdown=lambda: 1):
        self.times, self.slowdown, self.calls = times, slowdown, dict.fromkeys(times, 0)

    def time(self, contender, calls):
        self.calls[contender] += calls
        return self.times[contender] * self.slowdown()

    def race(self, seconds=0):
        return Race(self.time, {each: self.time(each, 1) for each in self.times}, seconds, lambda _: None)


def test_the_fastest_wins_and_the_hopeless_cost_one_run():
    machine = Machine({number: 0.01 * (1 + abs(number - 37) / 5) for number in range(100)})
    ranked = machine.race().rank(range(100), [])
    assert (ranked[0], len(ranked)) == (37, FINALISTS)
    assert machine.calls[99] == 1
    assert sum(machine.calls.values()) < 200


def test_the_seeded_reach_the_final_however_slow():
    race = Machine({number: 0.001 * number for number in range(1, 40)}).race()
    assert race.rank(range(1, 30), [39, 1]) == [*range(1, FINALISTS + 1), 39]
    assert race.median(39) == pytest.approx(0.039)
    assert len(race.samples[39]) >= 5


@pytest.mark.parametrize("rate", [0.99, 1.01])
def test_steady_drift_does_not_pick_the_winner(rate):
    ticks = itertools.count()
    race = Machine(
        {number: 0.001 * (1 if number == 4 else 1.2) for number in range(9)}, lambda: rate ** next(ticks)
    ).race()
    assert race.rank(range(9), [])[0] == 4
    assert race.duel([4, 0])(4, 0) == (pytest.approx(1.2, rel=0.02), True)


def test_luck_among_equals_is_seldom_taken_for_a_lead():
    noise, leads = random.Random(1), []
    for _ in range(100):
        race = Machine(dict.fromkeys(range(30), 0.001), lambda: 1 + noise.expovariate(5)).race(seconds=0.5)
        first = race.rank(range(30), [0])[0]
        leads.append(race.duel([first, 0])(first, 0).is_real)
    assert sum(leads) <= 1


def test_a_lead_that_only_disturbance_gives_does_not_count():
    wide = itertools.cycle([0.008] * 10 + [0.001])
    race = Race(
        lambda each, _: next(wide) if each == "wide" else 0.002, dict(wide=0.008, narrow=0.002), 0, lambda _: None
    )
    assert race.duel(["wide", "narrow"])("narrow", "wide") == (4, False)


def test_a_steady_but_tiny_lead_does_not_count():
    assert not Machine({"a": 0.001, "b": 0.00102}).race().duel("ab")("a", "b").is_real
