"""Tunes one product: checks the instances, races those that are right, and decides what dispatch should use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tegula.gemm import manifest
from tegula.gemm.manifest import Instance
from tegula.gemm.product import Product
from tegula.gemm.race import Race
from tegula.gemm.request import slices, takes
from tegula.gemm.workload import Workload

_WARM_UP_SECONDS = 0.02


@dataclass(frozen=True)
class Trial:
    """How one instance fared."""

    instance: Instance
    status: str
    """"timed", "pruned" if it dropped out before the final, "refused" or "incorrect"."""
    reason: str | None = None
    seconds: float | None = None
    samples: int = 0
    workspace: int | None = None


@dataclass(frozen=True)
class Result:
    trials: list[Trial]
    """Of the instances that were asked for, in the manifest's order."""
    untuned: Trial
    incumbent: Trial | None
    """Of the stored winner. It and the untuned choice always run, whether asked for or not."""
    best: Trial | None = None
    best_speedup: float = 1.0
    """Over the untuned choice, in the duel."""
    winner: Instance | None = None
    """What dispatch should use in place of the untuned choice."""
    winner_speedup: float = 1.0

    @property
    def incorrect(self) -> list[Trial]:
        everyone = dict.fromkeys([*self.trials, self.untuned, self.incumbent])
        return [trial for trial in everyone if trial is not None and trial.status == "incorrect"]


def contenders(chosen: Sequence[Instance], product: Product) -> list[Instance]:
    """Those that are meant for such operands. Of two that differ only in what else they take, the first runs."""
    distinct: dict[object, Instance] = {}
    for each in chosen:
        if slices(each, product.slicing) and takes(each, product.operands):
            distinct.setdefault((each.family, each.block, each.tile, each.is_transposed), each)
    return list(distinct.values())


def tune(
    workload: Workload,
    chosen: Sequence[Instance],
    stored: str | None,
    seconds: float,
    on_step: Callable[[str], None] = lambda _: None,
) -> Result:
    """`stored` names the winner so far. It takes about `seconds`, or the fewest runs that settle it if that is more."""
    native = workload.native
    untuned = manifest.choice(native, tuned=False)
    incumbent = next((each for each in manifest.instances() if each.name == stored), None)
    seeded = [each for each in (untuned, incumbent) if each is not None]
    field = contenders(chosen, workload.product)

    spent = 0.0
    while spent < min(_WARM_UP_SECONDS, seconds) or not spent:
        spent += workload.time(untuned, 1)
    trials, first_times = _check(workload, list(dict.fromkeys([*field, *seeded])), on_step)
    ranked: list[Instance] = []
    if first_times:
        race = Race(workload.time, first_times, seconds, on_step)
        ranked = race.rank(*([each for each in group if each in first_times] for group in (field, seeded)))
        for each in first_times:
            timing = race.median(each), len(race.samples[each]), each.workspace(native)
            trials[each] = Trial(each, "timed" if each in ranked else "pruned", None, *timing)

    facts = [trials[each] for each in field], trials[untuned], None if incumbent is None else trials[incumbent]
    if untuned not in ranked:
        return Result(*facts)
    best, holder = ranked[0], incumbent if incumbent is not None and incumbent in ranked else untuned
    lead = race.duel([best, holder, untuned])
    # A change needs evidence either way, or else noise would move the choice at every run.
    if lead(best, untuned).is_real and lead(best, holder).is_real:
        holder = best
    elif lead(holder, untuned).speedup <= 1:
        holder = best if lead(best, untuned).is_real else untuned
    winner = None if holder == untuned else holder
    return Result(*facts, trials[best], lead(best, untuned).speedup, winner, lead(holder, untuned).speedup)


def _check(
    workload: Workload, instances: Sequence[Instance], on_step: Callable[[str], None]
) -> tuple[dict[Instance, Trial], dict[Instance, float]]:
    """The trials of those that are refused or incorrect, and the seconds that each of the others took."""
    failed, first_times = {}, {}
    for done, instance in enumerate(instances):
        on_step(f"checking {done + 1} of {len(instances)}")
        if (reason := instance.refusal(workload.native)) is not None:
            failed[instance] = Trial(instance, "refused", reason)
            continue
        try:
            seconds, fault = workload.check(instance)
        except RuntimeError as error:
            fault = f"it raises {error}"
        if fault is None:
            first_times[instance] = seconds
        else:
            failed[instance] = Trial(instance, "incorrect", fault)
    return failed, first_times
