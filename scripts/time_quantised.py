"""Prints the table of speed in docs/quantisation.md. TEGULA_ISA and TEGULA_VNNI choose the instructions."""

import argparse
import statistics
from collections.abc import Sequence
from functools import partial

import tegula
from tegula.bench.timing import Work, speedup, time_in_turn
from tegula.testing.inputs import Draw

ROWS = (1, 4, 16, 512)
# (N, K). The first stays in the cache, and the second does not.
WEIGHTS = ((1536, 576), (32768, 4096))
MOST_PRODUCTS = 1 << 32


def print_row(label: str, baseline: Work, others: Sequence[Work], seconds: float) -> None:
    base, *times = time_in_turn([baseline, *others], seconds)
    ratios = " | ".join(f"{speedup(each, base):.2f}" for each in times)
    print(f"| {label} | {statistics.median(base) * 1e3:.3g} | {ratios} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each line")
    seconds, draw = parser.parse_args().seconds, Draw("bf16")

    print("| Rows x N x K | Packed bf16, ms | int8 weight | int4 weight | `quant_matmul` |\n|---|---|---|---|---|")
    for n, k in WEIGHTS:
        weight = draw.normal(n, k)
        packed = [tegula.pack_weight(weight, quantize=quantize) for quantize in (None, "int8", "int4")]
        b, b_scale = tegula.dynamic_quant(weight)
        for m in (m for m in ROWS if m * n * k <= MOST_PRODUCTS):
            x = draw.normal(m, k)
            a, a_scale = tegula.dynamic_quant(x)
            baseline, *others = (partial(tegula.linear, x, each) for each in packed)
            others.append(partial(tegula.quant_matmul, a, b.T, a_scale, b_scale))
            print_row(f"{m} x {n} x {k}", baseline, others, seconds)


if __name__ == "__main__":
    main()
