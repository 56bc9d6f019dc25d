"""What `tegula gemm tune` prints and writes. All but the JSON goes out as each product is done."""

import collections
import csv
import sys
from pathlib import Path
from typing import Any, NamedTuple

from tegula.cli._machine import describe_machine
from tegula.cli._shared import new_table, print_json, print_report
from tegula.gemm import tuning_file
from tegula.gemm.manifest import Instance
from tegula.gemm.product import Product
from tegula.gemm.tuner import Result, Trial

_SHOWN = 10
CASE_COLUMNS = ("operation", "description", "m", "n", "k", "A", "B", "C", "group_count", "slicing", "batch")
# Those of CATLASS's tuner come first.
_COLUMNS = (
    *("case_id", "task_duration(us)", "device_id"),
    *CASE_COLUMNS,
    *("status", "samples", "workspace(bytes)", "reason"),
)
_DECISIONS = {
    "stored": "The first is stored.",
    "kept": "The stored winner stays, since nothing clearly beats it.",
    "untuned": "The untuned choice stays, since nothing clearly beats it.",
    "not stored": "Nothing is stored.",
}


class Outcome(NamedTuple):
    product: Product
    cold: bool
    busy: bool
    """Whether other work took cores away meanwhile."""
    result: Result
    decision: str
    """One of _DECISIONS."""


def _microseconds(trial: Trial) -> str:
    return f"{(trial.seconds or 0) * 1e6:.3f}"


def case_cells(product: Product, instance_name: str) -> list[object]:
    """What a row of a CSV file holds under CASE_COLUMNS."""
    items = ["", "none", product.items] if product.slicing == "none" else [product.items, product.slicing, ""]
    return ["Gemm", instance_name, product.m, product.n, product.k, *product.operands, *items]


def _csv_row(product: Product, trial: Trial) -> list[object]:
    facts = trial.status, trial.samples, trial.workspace, trial.reason
    return [_microseconds(trial), 0, *case_cells(product, trial.instance.name), *facts]


def _trial_json(trial: Trial | None) -> dict[str, Any] | None:
    if trial is None:
        return None
    facts = {"status": trial.status, "reason": trial.reason, "seconds": trial.seconds, "samples": trial.samples}
    return {"name": trial.instance.name, **facts, "workspace_bytes": trial.workspace}


def _outcome_json(outcome: Outcome) -> dict[str, Any]:
    result = outcome.result
    return {
        **outcome.product.as_json(),
        "cold": outcome.cold,
        "busy": outcome.busy,
        "untuned": _trial_json(result.untuned),
        "previous": _trial_json(result.incumbent),
        "best": _trial_json(result.best),
        "speedup": result.best_speedup,
        "winner": None if result.winner is None else result.winner.name,
        "decision": outcome.decision,
        "instances": [_trial_json(trial) for trial in result.trials],
    }


def _shown_name(instance: Instance) -> str:
    """A terminal has no room for the operands, which the heading gives. What is left still serves as a filter."""
    if not sys.stdout.isatty():
        return instance.name
    return f"{instance.family}*{instance.name.removeprefix(instance.family).split('_', 4)[-1]}"


def _print_outcome(outcome: Outcome) -> None:
    product, result = outcome.product, outcome.result
    counts = collections.Counter("timed" if trial.seconds else trial.status for trial in result.trials)
    tally = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    marks = {result.incumbent: "stored winner", result.untuned: "untuned choice"}
    finalists = sorted((each for each in result.trials if each.status == "timed"), key=lambda each: each.seconds or 0)
    shown = dict.fromkeys([*finalists[:_SHOWN], *(each for each in marks if each is not None and each.seconds)])

    table = new_table(["Instance", ""], ["us", "GOP/s"])
    for seconds, trial in sorted(((each.seconds or 0, each) for each in shown), key=lambda pair: pair[0]):
        rate = product.operations / seconds / 1e9
        table.add_row(_shown_name(trial.instance), marks.get(trial, ""), f"{seconds * 1e6:.1f}", f"{rate:.1f}")
    lines = [f"INCORRECT: {trial.instance.name}: {trial.reason}" for trial in result.incorrect]
    if result.best is not None and result.best != result.untuned:
        lines.append(f"Head to head, the untuned choice takes {result.best_speedup:.2f}x as long as the first.")
    lines.append(_DECISIONS[outcome.decision])
    print_report(f"{product}, B {'out of' if outcome.cold else 'in'} cache: {tally}", table, *lines, "")


def _print_summary(outcomes: list[Outcome]) -> None:
    table = new_table(["Product", "Result"], ["Untuned, us", "Speed-up"])
    for product, _, _, result, decision in outcomes:
        untuned = f"{(result.untuned.seconds or 0) * 1e6:.1f}"
        table.add_row(str(product), decision, untuned, f"{result.winner_speedup:.2f}x" if result.winner else "")
    print_report(table, "")


class Report:
    def __init__(self, output: Path | None, *, as_json: bool) -> None:
        self.outcomes: list[Outcome] = []
        self.failure: str | None = None
        self._output, self._as_json, self._cases = output, as_json, 0

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        if self._output is not None and self.failure is None:
            try:
                self._write_rows(self._output, outcome)
            except OSError as error:
                self.failure = f"cannot write {self._output}: {error.strerror}"
        if not self._as_json:
            _print_outcome(outcome)

    def finish(self, *, unfinished: int) -> None:
        machine, path = describe_machine(), str(tuning_file.path())
        if self._as_json:
            results = [_outcome_json(outcome) for outcome in self.outcomes]
            print_json({"machine": machine, "tuning_file": path, "results": results, "unfinished": unfinished})
            return
        if len(self.outcomes) > 1:
            _print_summary(self.outcomes)
        print_report("Medians on {cpu}, {instruction_set}, threads: {threads}".format(**machine))
        if any(outcome.decision != "not stored" for outcome in self.outcomes):
            print_report(f"Programs that start from now on use the results in {path}")
        if unfinished:
            print_report(f"Stopped with {unfinished} of {unfinished + len(self.outcomes)} products left.")

    def _write_rows(self, path: Path, outcome: Outcome) -> None:
        """An older file of that name lasts until there is something to put in its place."""
        with path.open("a" if self._cases else "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not self._cases:
                writer.writerow(_COLUMNS)
            for trial in outcome.result.trials:
                self._cases += 1
                writer.writerow([self._cases, *_csv_row(outcome.product, trial)])
