"""Check the installed kernels against their float64 references on this machine."""

import argparse
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import torch

from tegula import _native
from tegula.ascend import UnsupportedError
from tegula.cli._devices import (
    add_device_flag,
    describe_gpu,
    driven_gpus,
    select_chip,
    select_device,
    with_cuda_kernels,
)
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
from tegula.testing import ascend, checks, gpu, gradient_checks
from tegula.testing.inputs import TYPE_CHOICES, Draw, describe
from tegula.testing.record import Record

_FAILURES_SHOWN = 3


@dataclass
class Outcome:
    operator: str
    instruction_set: str
    """For a GPU, its architecture, and for the simulator, the chip."""
    device: str = "cpu"
    checks: int = 0
    failures: list[str] = field(default_factory=list)
    declined: int = 0
    """Further calls that an Ascend kernel does not take."""

    @property
    def column(self) -> str:
        return self.instruction_set if self.device in ("cpu", "simulator") else self.device


_Step = tuple[str, Callable[[], Outcome]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_operator_names(parser)
    parser.add_argument("--isa", metavar="NAME", help="check one instruction set (default: all that this CPU runs)")
    add_device_flag(parser, "the CPU, and the first GPU that this build drives")
    parser.add_argument("--soc", metavar="NAME", help="check the Ascend kernels for this chip, on the simulator")
    add_json_flag(parser)


def _cpu_cases(record: Record) -> Iterator[checks.Case]:
    """Values in every type; then, with types mixed, the layouts and thread counts; then the gradients and refusals."""
    plan = [(checks.check_values, types) for types in TYPE_CHOICES]
    plan += [(checks.check_layouts, "mixed"), (checks.check_thread_counts, "mixed")]
    for check, types in plan:
        yield from checks.cases_of(check, record, record.samples(Draw(types)))
    plan = [(gradient_checks.check_values, types) for types in TYPE_CHOICES]
    for check, types in plan + [(check, "mixed") for check in gradient_checks.STRUCTURAL_CHECKS]:
        yield from checks.cases_of(check, record, gradient_checks.gradient_samples(record, Draw(types)))
    for invalid in checks.invalid_calls(record):
        yield invalid.arguments, partial(checks.check_refusal, record, invalid)


def _run_cases(outcome: Outcome, cases: Iterable[checks.Case]) -> Outcome:
    for arguments, check in cases:
        try:
            check()
        except UnsupportedError:
            outcome.declined += 1
            continue
        except Exception as error:  # Whatever a kernel raises is a finding, and the other checks still count.
            outcome.failures.append(f"{outcome.operator}({describe(arguments)}): {type(error).__name__}: {error}")
        outcome.checks += 1
    return outcome


def _verify_on_simulator(record: Record, soc: str) -> Outcome:
    cases = (case for cases in ascend.CASES for case in cases(record, soc))
    return _run_cases(Outcome(record.short_name, soc, "simulator"), cases)


def _verify(record: Record, place: str | torch.device) -> Outcome:
    """On an instruction set, or on a GPU."""
    if isinstance(place, str):
        with _native.use_instruction_set(place):
            return _run_cases(Outcome(record.short_name, place), _cpu_cases(record))
    outcome = Outcome(record.short_name, describe_gpu(place)["architecture"], str(place))
    with torch.cuda.device(place):
        return _run_cases(outcome, (case for cases in gpu.CASES for case in cases(gpu.on_device(record, place))))


def _print_outcomes(outcomes: list[Outcome], columns: list[str], card: dict[str, Any] | None) -> None:
    table = new_table(["Operator"], columns)
    for operator, row in itertools.groupby(outcomes, lambda each: each.operator):
        table.add_row(operator, *(f"{len(each.failures)} FAILED" if each.failures else "ok" for each in row))
    print_report(table, "")
    if card:
        print_report("{device} is {name} ({architecture}).".format(**card))
        if not gpu.can_capture():
            print_report("CUDA graphs were not checked, since PYTORCH_NO_CUDA_MEMORY_CACHING is set.")
    for each in outcomes:
        print_report(*(f"{each.column}: {failure}" for failure in each.failures[:_FAILURES_SHOWN]))
    if outcomes and outcomes[0].device == "simulator":
        declined = sum(each.declined for each in outcomes)
        print_report(f"These ran on the simulator, and not on hardware. The kernels declined {declined} further calls.")
    total, failed = sum(each.checks for each in outcomes), sum(len(each.failures) for each in outcomes)
    print_report(f"{failed} of {total} checks failed; --json lists all." if failed else f"All {total} checks passed.")


def _select_places(isa: str | None, device: str | None) -> tuple[list[str], list[torch.device]]:
    """The instruction sets to check, and the GPU if any."""
    instruction_sets = _native.instruction_sets()
    if isa is not None:
        if isa not in instruction_sets:
            raise CommandError(f"--isa must be one of {', '.join(instruction_sets)} here, got {isa!r}")
        if device not in (None, "cpu"):
            raise CommandError(f"--isa is for the CPU, got --device={device}")
        return [isa], []
    if device is None:
        return instruction_sets, driven_gpus()[:1]
    return (instruction_sets, []) if device == "cpu" else ([], [select_device(device)])


def _plan_for_chip(arguments: argparse.Namespace, records: list[Record]) -> list[_Step]:
    if arguments.isa is not None or arguments.device is not None:
        raise CommandError("--soc goes with neither --isa nor --device")
    select_chip(soc := arguments.soc)
    lacking = [record.short_name for record in records if not ascend.has_kernel(record, soc)]
    if arguments.operators and lacking:
        raise CommandError(f"--soc={soc} needs operators with kernels for that chip, got {', '.join(lacking)}")
    kept = [record for record in records if record.short_name not in lacking]
    return [(f"{record.short_name} on {soc}", partial(_verify_on_simulator, record, soc)) for record in kept]


def run(arguments: argparse.Namespace) -> int:
    records = list(select_records(arguments.operators))
    gpus: list[torch.device] = []
    if arguments.soc is not None:
        plan, columns = _plan_for_chip(arguments, records), [arguments.soc]
    else:
        instruction_sets, gpus = _select_places(arguments.isa, arguments.device)
        if not instruction_sets:
            records = with_cuda_kernels(records, named=bool(arguments.operators))
        plan, columns = [], [*instruction_sets, *map(str, gpus)]
        for record in records:
            places: list[str | torch.device] = [*instruction_sets, *(gpus if record.cuda_kernel else [])]
            plan += [(f"{record.short_name} on {place}", partial(_verify, record, place)) for place in places]

    outcomes = []
    with progress_bar() as progress:
        task = progress.add_task("", total=len(plan))
        for description, verify in plan:
            progress.update(task, description=description, refresh=True)
            outcomes.append(verify())
            progress.advance(task)

    passed, machine = not any(each.failures for each in outcomes), describe_machine(*gpus)
    if arguments.json:
        print_json({"machine": machine, "passed": passed, "results": [asdict(each) for each in outcomes]})
    else:
        _print_outcomes(outcomes, columns, machine.get("gpu"))
    return 0 if passed else 1
