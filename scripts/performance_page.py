"""Prints the table of operators in docs/performance.md, and draws its picture, from `tegula bench --json`."""

import argparse
import json
import sys
from pathlib import Path

from tegula.bench.limits import Limits
from tegula.bench.measurement import Measurement, PeerTime
from tegula.bench.roofline import draw_roofline

# The others have their figures on their own pages.
OPERATORS = (
    *("chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule", "chunk_kda", "fused_recurrent_kda"),
    *("causal_conv1d_fn", "causal_conv1d_update"),
    *("flash_attention", "paged_attention", "merge_attention", "write_paged_cache", "copy_blocks", "apply_rotary"),
    *("linear", "matmul", "grouped_matmul", "quant_matmul", "dynamic_quant"),
    *("fused_moe", "moe_topk", "moe_sort", "moe_expand", "moe_combine"),
    *("rms_norm", "rms_norm_gated", "add_rms_norm", "layer_norm", "rms_norm_quant", "layer_norm_quant"),
    *("swiglu", "silu", "gelu", "geglu", "sample"),
    *("pto_abs", "pto_csr_gather", "pto_scan_ul1", "pto_simple_matmul", "pto_batch_matrix_square"),
)
PEERS = ("PyTorch", "ONNX Runtime")
# They differ in operations per byte, so that their dots stay apart.
HEADLINES = (
    ("chunk_gated_delta_rule", "fp32 T=2048 H=16"),
    ("chunk_gated_delta_rule", "bf16 T=2048 H=16"),
    ("chunk_kda", "fp32 T=2048 H=16"),
    ("fused_recurrent_gated_delta_rule", "fp32 B=1 T=1 H=16"),
    ("causal_conv1d_fn", "bf16 C=6144 T=1024 by token"),
    ("flash_attention", "fp32 causal 2048x2048 H=16/16 D=128"),
    ("flash_attention", "bf16 causal 2048x2048 H=16/16 D=128"),
    ("paged_attention", "bf16 B=16 T=4096 H=32/8"),
    ("linear", "fp32 512x2048x1024"),
    ("linear", "bf16 16x8192x4096"),
    ("rms_norm", "bf16 1024x4096"),
    ("swiglu", "fp32 1024x4096"),
)


def measurement_of(result: dict) -> Measurement:
    peers = {name: PeerTime(**time) for name, time in result["peers"].items()}
    return Measurement(*(result[key] for key in ("operator", "case", "operations", "bytes", "seconds")), peers)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")


def ratio(peer: PeerTime | None) -> str:
    return "" if peer is None else f"{peer.speedup:.{2 if peer.speedup < 1 else 1}f}x"


def print_table(measurements: list[Measurement], limits: Limits) -> None:
    peak, bandwidth = limits.operations_per_second / 1e9, limits.bytes_per_second / 1e9
    print(f"The limits were {peak:.0f} GFLOP/s in fp32 and {bandwidth:.0f} GB/s.\n")
    print_row("Operator", "Case", "ms", "FMA limit", "Memory limit", *(f"vs {name}" for name in PEERS))
    print("|---" * (5 + len(PEERS)) + "|")
    for each in measurements:
        shares = (f"{share:.2f}" for share in each.shares_of(limits).values())
        ratios = (ratio(each.peers.get(name)) for name in PEERS)
        print_row(f"`{each.operator}`", each.case, f"{each.seconds * 1e3:.3g}", *shares, *ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("report", nargs="?", type=Path, metavar="FILE", help="the output of `tegula bench --json`")
    source.add_argument("--operators", action="store_true", help="only print the names to give `tegula bench`")
    parser.add_argument("--picture", type=Path, metavar="FILE", help="also draw the headline cases")
    arguments = parser.parse_args()
    if arguments.operators:
        print(*OPERATORS)
        return

    report = json.loads(arguments.report.read_text())
    limits = Limits(**report["limits"])
    found = {(each["operator"], each["case"]): measurement_of(each) for each in report["results"]}
    lacking = [name for name in OPERATORS if name not in {operator for operator, _ in found}]
    lacking += [", ".join(headline) for headline in HEADLINES if headline not in found]
    if lacking or report["failures"]:
        sys.exit(f"{arguments.report} is incomplete: {'; '.join(report['failures'] or lacking)}")

    print_table([each for name in OPERATORS for each in found.values() if each.operator == name], limits)
    if arguments.picture:
        title = "{cpu}, {instruction_set}, {threads} threads, torch {torch}".format(**report["machine"])
        draw_roofline([found[headline] for headline in HEADLINES], limits, "fp32 FMA", title, arguments.picture)


if __name__ == "__main__":
    main()
