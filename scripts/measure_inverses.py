"""Prints the tables of docs/triangular-inverse.md: the error, or the time, of each method of `unit_tri_inv`."""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import tegula
from tegula.bench.timing import speedup, time_in_turn
from tegula.testing.inputs import SHORT_NAMES
from tegula.testing.triangles import TRIANGLES, relative_error

METHODS = ("column_sweep", "recursive", "newton_schulz", "neumann")
SAMPLES = 8

Row = list[str]


def solve(m: Tensor) -> Tensor:
    identity = torch.eye(m.shape[-1], dtype=m.dtype)
    inverse: Tensor = torch.linalg.solve_triangular(m, identity, upper=False, unitriangular=True)
    return inverse


def inverters() -> list[Callable[[Tensor], Tensor]]:
    return [partial(tegula.unit_tri_inv, method=method) for method in METHODS]


def show(value: float) -> str:
    return f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e").replace("0e0", "0")


def errors(cases: list[tuple[int, torch.dtype]]) -> Iterator[Row]:
    for name, make in TRIANGLES.items():
        for index, (n, dtype) in enumerate(cases):
            torch.manual_seed(n)
            m = make(SAMPLES, n).to(dtype)
            exact = solve(m.double())
            found = [
                relative_error(invert(m), exact) for invert in [lambda m: solve(m.float()).to(m.dtype), *inverters()]
            ]
            cells = [show(error) if error < float("inf") else "overflow" for error in found]
            yield [name if index == 0 else "", str(n), SHORT_NAMES[dtype], show(exact.abs().max().item()), *cells]


def times() -> Iterator[Row]:
    for count, n in [(65536, 4), (4096, 16), (1024, 64), (256, 128), (1, 1000), (1, 4000)]:
        m = torch.randn(count, n, n).tril(-1) / n
        # The iterative methods would take seconds on the largest.
        chosen = inverters()[: 2 if n > 1000 else None]
        pairs = [time_in_turn([partial(invert, m), partial(solve, m)], 0.4) for invert in chosen]
        cells = [f"{1e3 * statistics.median(own):.3g} ({speedup(own, peer):.2g}x)" for own, peer in pairs]
        yield [f"{count} x {n} x {n}", f"{1e3 * statistics.median(pairs[0][1]):.3g}", *cells, "", ""][
            : 2 + len(METHODS)
        ]


def print_table(titles: Row, rows: Iterator[Row]) -> None:
    titles = [*titles, "PyTorch", *(f"`{method}`" for method in METHODS)]
    for row in [titles, ["---"] * len(titles), *rows]:
        print(f"| {' | '.join(row)} |")
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["accuracy", "speed"])
    if parser.parse_args().table == "speed":
        print_table(["Shape"], times())
    else:
        columns = ["Triangle", "n", "Type", "Largest entry"]
        print_table(columns, errors([(n, torch.float32) for n in (16, 64, 128, 512)]))
        print_table(columns, errors([(64, torch.bfloat16), (128, torch.float16)]))
