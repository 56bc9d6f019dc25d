"""Check the installed kernels against their float64 references on this machine."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial

from tegula import _native
from tegula.cli._machine import describe_machine
from tegula.cli._shared import (
    add_json_flag,
    add_operator_names,
    new_table,
    print_json,
    print_report,
    progress_bar,
    select_records,
)
from tegula.cli.errors import CommandError
from tegula.testing import checks, gradient_checks
from tegula.testing.inputs import TYPE_CHOICES, Arguments, Draw, describe
from tegula.testing.record import Record

_FAILURES_SHOWN = 3


@dataclass
class Outcome:
    operator: str
    instruction_set: str
    checks: int = 0
    failures: list[str] = field(default_factory=list)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_operator_names(parser)
    parser.add_argument("--isa", metavar="NAME", help="check one instruction set (default: all that this CPU runs)")
    add_json_flag(parser)


def _cases(record: Record) -> Iterator[tuple[Arguments, Callable[[], None]]]:
    """Values in every type; then, with types mixed, the layouts and thread counts; then the gradients and refusals."""
    plan = [(checks.check_values, types) for types in TYPE_CHOICES]
    plan += [(checks.check_layouts, "mixed"), (checks.check_thread_counts, "mixed")]
    for check, types in plan:
        for arguments in record.samples(Draw(types)):
            yield arguments, partial(check, record, arguments)
    plan = [(gradient_checks.check_values, types) for types in TYPE_CHOICES]
    for check, types in plan + [(check, "mixed") for check in gradient_checks.STRUCTURAL_CHECKS]:
        for arguments in gradient_checks.gradient_samples(record, Draw(types)):
            yield arguments, partial(check, record, arguments)
    for invalid in checks.invalid_calls(record):
        yield invalid.arguments, partial(checks.check_refusal, record, invalid)


def _verify(record: Record, instruction_set: str) -> Outcome:
    outcome = Outcome(record.short_name, instruction_set)
    with _native.use_instruction_set(instruction_set):
        for arguments, check in _cases(record):
            outcome.checks += 1
            try:
                check()
            except Exception as error:  # Whatever a kernel raises is a finding, and the other checks still count.
                outcome.failures.append(f"{record.short_name}({describe(arguments)}): {type(error).__name__}: {error}")
    return outcome


def _print_outcomes(outcomes: list[Outcome], instruction_sets: list[str]) -> None:
    table = new_table(["Operator"], instruction_sets)
    for operator, row in itertools.groupby(outcomes, lambda each: each.operator):
        table.add_row(operator, *(f"{len(each.failures)} FAILED" if each.failures else "ok" for each in row))
    print_report(table, "")
    for each in outcomes:
        print_report(*(f"{each.instruction_set}: {failure}" for failure in each.failures[:_FAILURES_SHOWN]))
    total, failed = sum(each.checks for each in outcomes), sum(len(each.failures) for each in outcomes)
    print_report(f"{failed} of {total} checks failed; --json lists all." if failed else f"All {total} checks passed.")


def run(arguments: argparse.Namespace) -> int:
    records, instruction_sets = select_records(arguments.operators), _native.instruction_sets()
    if arguments.isa is not None:
        if arguments.isa not in instruction_sets:
            raise CommandError(f"--isa must be one of {', '.join(instruction_sets)} here, got {arguments.isa!r}")
        instruction_sets = [arguments.isa]

    outcomes = []
    with progress_bar() as progress:
        task = progress.add_task("", total=len(records) * len(instruction_sets))
        for record, instruction_set in itertools.product(records, instruction_sets):
            progress.update(task, description=f"{record.short_name} on {instruction_set}", refresh=True)
            outcomes.append(_verify(record, instruction_set))
            progress.advance(task)

    passed = not any(each.failures for each in outcomes)
    if arguments.json:
        print_json({"machine": describe_machine(), "passed": passed, "results": [asdict(each) for each in outcomes]})
    else:
        _print_outcomes(outcomes, instruction_sets)
    return 0 if passed else 1
