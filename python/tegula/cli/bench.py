"""Time each operator beside PyTorch, and beside this machine's measured limits."""

import argparse
import importlib.util
import textwrap
from dataclasses import asdict
from pathlib import Path

import torch

from tegula.bench.limits import Limits, measure_limits
from tegula.bench.measurement import DisagreementError, Measurement, has_backward, measure, measure_with_backward
from tegula.cli._machine import describe_machine
from tegula.cli._shared import (
    add_json_flag,
    add_operator_names,
    check_timing_flags,
    new_table,
    print_json,
    print_report,
    progress_bar,
    select_records,
)
from tegula.cli.errors import CommandError
from tegula.testing import onnx_runtime
from tegula.testing.checks import torch_threads
from tegula.testing.record import Record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_operator_names(parser)
    parser.add_argument("--backward", action="store_true", help="time the forward and backward passes together")
    parser.add_argument("--threads", type=int, metavar="N", help="threads for every contender (default: PyTorch's)")
    parser.add_argument("--seconds", type=float, default=1.0, metavar="S", help="time to spend on a case (default: 1)")
    parser.add_argument(
        "--plot",
        type=Path,
        nargs="?",
        const=Path("roofline.png"),
        metavar="FILE",
        help="also draw a roofline picture: .png, .svg or .pdf (default: roofline.png)",
    )
    add_json_flag(parser)


def _check_arguments(arguments: argparse.Namespace) -> None:
    """Fails now, and not after a minute of measuring."""
    check_timing_flags(arguments)
    if arguments.plot is not None:
        if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise CommandError(f"--plot must end in .png, .svg or .pdf, got {arguments.plot}")
        if not arguments.plot.parent.is_dir():
            raise CommandError(f"--plot must be in a folder that exists, got {arguments.plot}")
        if importlib.util.find_spec("matplotlib") is None:
            raise CommandError("--plot needs matplotlib: pip install matplotlib")


def _with_backward(records: list[Record], *, named: bool) -> list[Record]:
    if named and (lacking := [record.short_name for record in records if record.backward is None]):
        raise CommandError(f"--backward needs operators with native gradients, got {', '.join(lacking)}")
    return [record for record in records if record.backward]


def _measure_all(records: list[Record], seconds: float, backward: bool) -> tuple[Limits, list[Measurement], list[str]]:
    measurements, failures = [], []
    with progress_bar() as progress:
        task = progress.add_task("the machine's limits", total=len(records) + 1)
        limits = measure_limits(seconds)
        for record in records:
            progress.advance(task)
            for benchmark in record.benchmarks():
                if backward and not has_backward(record, benchmark):
                    continue
                progress.update(task, description=f"{record.short_name}, {benchmark.label}", refresh=True)
                try:
                    measurements.append((measure_with_backward if backward else measure)(record, benchmark, seconds))
                except DisagreementError as error:
                    failures.append(str(error))
        # A neighbour that was busy during one measurement of the limits would flatter every case.
        return limits.best_with(measure_limits(seconds)), measurements, failures


def _print_table(heading: str, limits: Limits, measurements: list[Measurement]) -> None:
    peers = list(dict.fromkeys(name for each in measurements for name in each.peers))
    titles = ["ms", "FMA limit", "Memory limit", *(f"vs {name}" for name in peers)]
    table = new_table(["Case"], [textwrap.fill(title, 8, break_long_words=False) for title in titles])
    for index, each in enumerate(measurements):
        if index == 0 or each.operator != measurements[index - 1].operator:
            table.add_row(each.operator, style="bold")
        table.add_row(
            f"  {each.case}",
            f"{each.seconds * 1e3:.3f}",
            *(f"{share:.0%}" for share in each.shares_of(limits).values()),
            *(f"{each.peers[name].speedup:.2f}x" if name in each.peers else "" for name in peers),
        )
    peak, bandwidth = limits.operations_per_second / 1e9, limits.bytes_per_second / 1e9
    print_report(
        heading,
        f"Limits: {peak:.0f} GFLOP/s of fp32 FMA, {bandwidth:.1f} GB/s read from memory\n",
        table,
        '\n"vs" is the other\'s time over ours. Cached data and bf16 can pass a limit.',
    )
    if any("delta_rule" in each.operator for each in measurements) and (obstacle := onnx_runtime.obstacle()):
        print_report(f"The delta rule was not compared with ONNX Runtime: {obstacle}.")


def _plot(heading: str, limits: Limits, measurements: list[Measurement], path: Path) -> None:
    from tegula.bench.roofline import draw_roofline

    try:
        draw_roofline(measurements, limits, heading, path)
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from error


def run(arguments: argparse.Namespace) -> int:
    records = select_records(arguments.operators)
    _check_arguments(arguments)
    if arguments.backward:
        records = _with_backward(records, named=bool(arguments.operators))
    with torch_threads(arguments.threads or torch.get_num_threads()):
        machine = describe_machine()
        limits, measurements, failures = _measure_all(records, arguments.seconds, arguments.backward)

    heading = "{cpu}, {instruction_set}, threads: {threads}, torch {torch}".format(**machine)
    heading += ", forward and backward" * arguments.backward
    if arguments.json:
        results = [asdict(each) | each.shares_of(limits) for each in measurements]
        print_json({"machine": machine, "limits": asdict(limits), "results": results, "failures": failures})
    else:
        _print_table(heading, limits, measurements)
    if arguments.plot is not None:
        _plot(heading, limits, measurements, arguments.plot)
    if failures:
        raise CommandError("; ".join(failures))
    return 0
