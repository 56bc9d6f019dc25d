"""Time each operator beside PyTorch, and beside this machine's measured limits."""

import argparse
import contextlib
import importlib.util
import textwrap
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch

from tegula.bench import gpu
from tegula.bench.limits import Limits, measure_limits
from tegula.bench.measurement import Measurement, PeerError, has_backward, measure, measure_with_backward
from tegula.cli._devices import add_device_flag, select_device, with_cuda_kernels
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
from tegula.testing import flash_linear_attention, onnx_runtime
from tegula.testing.checks import torch_threads
from tegula.testing.gpu import can_capture
from tegula.testing.record import Record, load_records

# A GPU's times hardly drift.
_DEFAULT_SECONDS = {"cpu": 1.0, "cuda": 0.2}


@dataclass(frozen=True)
class _Wording:
    """How the report for one kind of device names things."""

    heading: str
    columns: tuple[str, str, str]
    decimals: int
    arithmetic: str
    traffic: str
    caveat: str
    rule_peer: str
    rule_obstacle: Callable[[], str | None]


_WORDINGS = {
    "cpu": _Wording(
        heading="{cpu}, {instruction_set}, threads: {threads}, torch {torch}",
        columns=("ms", "FMA limit", "Memory limit"),
        decimals=3,
        arithmetic="fp32 FMA",
        traffic="read from memory",
        caveat="Cached data and bf16 can pass a limit.",
        rule_peer="ONNX Runtime",
        rule_obstacle=onnx_runtime.obstacle,
    ),
    "cuda": _Wording(
        heading="{gpu[name]}, {gpu[architecture]}, torch {torch}",
        columns=("ms", "Matmul limit", "Copy limit"),
        decimals=4,
        arithmetic="bf16 matmul",
        traffic="read and written by a copy",
        caveat="Times are those of graph replays. The smallest cases stay in the cache.",
        rule_peer="flash-linear-attention",
        rule_obstacle=flash_linear_attention.obstacle,
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_operator_names(parser)
    parser.add_argument("--backward", action="store_true", help="time the forward and backward passes together")
    parser.add_argument("--threads", type=int, metavar="N", help="threads for every contender (default: PyTorch's)")
    parser.add_argument("--seconds", type=float, metavar="S", help="time for a case (default: 1, or 0.2 on a GPU)")
    parser.add_argument(
        "--plot",
        type=Path,
        nargs="?",
        const=Path("roofline.png"),
        metavar="FILE",
        help="also draw a roofline picture: .png, .svg or .pdf (default: roofline.png)",
    )
    add_device_flag(parser, "cpu")
    add_json_flag(parser)


def _check_arguments(arguments: argparse.Namespace) -> None:
    """Fails now, and not after a minute of measuring."""
    check_timing_flags(arguments)
    if arguments.backward and arguments.device not in (None, "cpu"):
        raise CommandError(f"--backward is for the CPU, where gradients are native, got --device={arguments.device}")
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


def _for_gpu(records: list[Record], *, named: bool) -> list[Record]:
    """An operator that only wraps another is timed as that one."""
    if not can_capture():
        raise CommandError("timing on a GPU needs CUDA graphs, so PYTORCH_NO_CUDA_MEMORY_CACHING must not be set")
    names = [record.wraps or record.short_name for record in with_cuda_kernels(records, named=named)]
    return [load_records()[name] for name in dict.fromkeys(names)]


def _measure_all(
    records: list[Record], device: torch.device, seconds: float, backward: bool
) -> tuple[Limits, list[Measurement], list[str]]:
    probe = partial(gpu.measure_limits, device) if device.type == "cuda" else measure_limits
    measurements, failures = [], []
    with progress_bar() as progress:
        task = progress.add_task("the machine's limits", total=len(records) + 1)
        limits = probe(seconds)
        for record in records:
            progress.advance(task)
            try:
                for benchmark in record.gpu_benchmarks(device) if device.type == "cuda" else record.benchmarks():
                    if backward and not has_backward(record, benchmark):
                        continue
                    progress.update(task, description=f"{record.short_name}, {benchmark.label}", refresh=True)
                    try:
                        measured = (measure_with_backward if backward else measure)(record, benchmark, seconds)
                        measurements.append(measured)
                    except PeerError as error:
                        failures.append(str(error))
            except torch.OutOfMemoryError:
                failures.append(f"a case of {record.short_name} does not fit in the GPU's free memory")
        # A neighbour that was busy during one measurement of the limits would flatter every case.
        return limits.best_with(probe(seconds)), measurements, failures


def _print_table(wording: _Wording, heading: str, limits: Limits, measurements: list[Measurement]) -> None:
    peers = list(dict.fromkeys(name for each in measurements for name in each.peers))
    titles = [*wording.columns, *(f"vs {name}" for name in peers)]
    table = new_table(["Case"], [textwrap.fill(title, 8, break_long_words=False) for title in titles])
    for index, each in enumerate(measurements):
        if index == 0 or each.operator != measurements[index - 1].operator:
            table.add_row(each.operator, style="bold")
        table.add_row(
            f"  {each.case}",
            f"{each.seconds * 1e3:.{wording.decimals}f}",
            *(f"{share:.0%}" for share in each.shares_of(limits).values()),
            *(f"{each.peers[name].speedup:.2f}x" if name in each.peers else "" for name in peers),
        )
    peak, bandwidth = limits.operations_per_second / 1e9, limits.bytes_per_second / 1e9
    print_report(
        heading,
        f"Limits: {peak:.0f} GFLOP/s of {wording.arithmetic}, {bandwidth:.1f} GB/s {wording.traffic}\n",
        table,
        f'\n"vs" is the other\'s time over ours. {wording.caveat}',
    )
    if any("delta_rule" in each.operator for each in measurements) and (obstacle := wording.rule_obstacle()):
        print_report(f"The delta rule was not compared with {wording.rule_peer}: {obstacle}.")


def _plot(wording: _Wording, heading: str, limits: Limits, measurements: list[Measurement], path: Path) -> None:
    from tegula.bench.roofline import draw_roofline

    try:
        draw_roofline(measurements, limits, wording.arithmetic, heading, path)
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from error


def run(arguments: argparse.Namespace) -> int:
    records, named = select_records(arguments.operators), bool(arguments.operators)
    _check_arguments(arguments)
    device = select_device(arguments.device)
    on_gpu = device.type == "cuda"
    if on_gpu:
        records = _for_gpu(records, named=named)
    if arguments.backward:
        records = _with_backward(records, named=named)
    seconds = _DEFAULT_SECONDS[device.type] if arguments.seconds is None else arguments.seconds
    current_device = torch.cuda.device(device) if on_gpu else contextlib.nullcontext()
    with torch_threads(arguments.threads or torch.get_num_threads()), current_device:
        machine = describe_machine(device)
        limits, measurements, failures = _measure_all(records, device, seconds, arguments.backward)

    wording = _WORDINGS[device.type]
    heading = wording.heading.format(**machine) + ", forward and backward" * arguments.backward
    if arguments.json:
        results = [asdict(each) | each.shares_of(limits) for each in measurements]
        print_json({"machine": machine, "limits": asdict(limits), "results": results, "failures": failures})
    else:
        _print_table(wording, heading, limits, measurements)
    if arguments.plot is not None:
        _plot(wording, heading, limits, measurements, arguments.plot)
    if failures:
        raise CommandError("; ".join(failures))
    return 0
