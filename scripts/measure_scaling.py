"""Prints a table, for docs/performance.md, of how the CPU's operators gain from more threads."""

import argparse
import os
import statistics
from functools import partial

import torch

from tegula.bench.limits import measure_limits
from tegula.bench.timing import time_in_turn
from tegula.testing.checks import torch_threads
from tegula.testing.record import load_records

OPERATORS = (
    "chunk_gated_delta_rule",
    "chunk_kda",
    "fused_recurrent_gated_delta_rule",
    "linear",
    "causal_conv1d_fn",
    "rms_norm",
    "swiglu",
    "unit_tri_inv",
)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_gains(name: str, case: str, first: str, times: list[float]) -> None:
    print_row(name, case, first, *(f"{times[0] / each:.1f}" for each in times[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=OPERATORS, metavar="NAME")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each case and number of threads")
    arguments = parser.parse_args()
    if unknown := set(arguments.operators) - set(load_records()):
        parser.error(f"unknown operators: {', '.join(sorted(unknown))}")
    counts = [1 << power for power in range(len(os.sched_getaffinity(0)).bit_length())]
    print_row("Operator", "Case", "One thread", *map(str, counts[1:]))
    print("|---" * (2 + len(counts)) + "|")

    limits = []
    for count in counts:
        with torch_threads(count):
            limits.append(measure_limits(arguments.seconds))
    products, reads = [each.operations_per_second for each in limits], [each.bytes_per_second for each in limits]
    print_gains("The machine", "fp32 FMA", f"{products[0] / 1e9:.0f} GFLOP/s", [1 / rate for rate in products])
    print_gains("The machine", "Reading memory", f"{reads[0] / 1e9:.0f} GB/s", [1 / rate for rate in reads])

    for name in arguments.operators:
        record = load_records()[name]
        for case in record.benchmarks():
            times = []
            for count in counts:
                with torch_threads(count), torch.inference_mode():
                    (samples,) = time_in_turn([partial(record.operator, **case.arguments)], arguments.seconds)
                times.append(statistics.median(samples))
            print_gains(f"`{name}`", case.label, f"{times[0] * 1e3:.3g} ms", times)


if __name__ == "__main__":
    main()
