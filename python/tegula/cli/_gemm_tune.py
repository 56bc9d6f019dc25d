"""Check and time the instances on a product, and store the fastest for every later call."""

import argparse
import contextlib
import dataclasses
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

from tegula.cli._gemm_report import Outcome, Report
from tegula.cli._shared import check_timing_flags, progress_bar
from tegula.cli.errors import CommandError
from tegula.gemm import machine, manifest, tuning_file
from tegula.gemm.manifest import Instance, NativeProduct
from tegula.gemm.model_products import DEFAULT_ROWS, model_products
from tegula.gemm.product import FLOAT_TYPES, Operand, Product
from tegula.gemm.request import DEFAULT_GROUPS, MOST_GROUPS, Described, Request, check_size
from tegula.gemm.shapes_file import read_shapes
from tegula.gemm.tuner import Result, contenders, tune
from tegula.gemm.tuning_file import Entry, Setting, UnreadableError
from tegula.gemm.workload import Workload, memory_needed
from tegula.testing.checks import torch_threads
from tegula.transformers.quantisation import SCHEMES

_DEFAULT_M, _DEFAULT_N, _DEFAULT_K = 256, 512, 1024
_SECONDS_BETWEEN_REDRAWS = 0.1
# Of the time that a product takes to tune, how much its threads may wait for a core.
_BUSY_SHARE = 0.1
_ATTEMPTS = 3


def _integers(text: str) -> list[int]:
    # With a leading zero it was 1,024.
    if not re.fullmatch(r"-?\d{1,18}(,[1-9]\d{0,17})*", text):
        raise argparse.ArgumentTypeError(f"expected a number, or several such as 1,16,512; got {text!r}")
    return [int(word) for word in text.split(",")]


def add_tuning_flags(parser: argparse.ArgumentParser) -> None:
    add, rows = parser.add_argument, ",".join(map(str, DEFAULT_ROWS))
    add("--m", type=_integers, help=f"rows of A, or a list of them (default: {_DEFAULT_M}; with --model, {rows})")
    add("--n", type=int, help=f"columns of B (default: {_DEFAULT_N})")
    add("--k", type=int, help=f"the length of each sum (default: {_DEFAULT_K})")
    add("--group_count", "--group-count", type=int, metavar="G", help=f"ragged groups (default: {DEFAULT_GROUPS})")
    add("--slicing", choices=("m", "k"), help="the dimension that groups cut (default: m, or as --kernels says)")
    add("--batch", type=int, metavar="N", help="products in a batch (default: 1)")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--shapes", type=Path, metavar="FILE.csv", help="tune each row of a table with m, n and k")
    source.add_argument("--model", metavar="NAME_OR_FOLDER", help="tune a model's layers; reads only its configuration")
    add("--quantize", choices=SCHEMES, help="with --model, as for tegula.accelerate")
    add("--device", default="0", help="0 or cpu, the only device")
    add("--threads", type=int, metavar="N", help="winners apply to this number alone (default: PyTorch's)")
    add("--seconds", type=float, default=0.5, metavar="S", help="time to spend on each product (default: 0.5)")
    add("--warm", action="store_true", help="leave B in cache (default: out of it, as a model's weights are)")
    add("--dry-run", action="store_true", help="measure, but store nothing")
    add("--output", metavar="FILE.csv", help="also write every instance's time to this file")


def _warn(message: str) -> None:
    print(f"tegula gemm: warning: {message}", file=sys.stderr)


def _refuse_beside(source: str, arguments: argparse.Namespace, *flags: str) -> None:
    for flag in flags:
        if getattr(arguments, flag) not in (None, ""):
            raise CommandError(f"--{flag} does not go with {source}, which settles it")


def products_of(
    arguments: argparse.Namespace, chosen: Sequence[Described] | None, operands: Sequence[Operand]
) -> list[Product]:
    for m in arguments.m or ():
        check_size("--m", m)
    for flag in ("n", "k", "batch"):
        if (size := getattr(arguments, flag)) is not None:
            check_size(f"--{flag}", size)
    if arguments.group_count is not None:
        check_size("--group_count", arguments.group_count, MOST_GROUPS)

    if arguments.model is not None:
        _refuse_beside("--model", arguments, "n", "k", "B", "C", "group_count", "slicing", "batch")
        dtype, layout = operands[0]
        if dtype not in (None, *FLOAT_TYPES) or layout not in (None, "row"):
            raise CommandError(f"with --model, --A must be the model's type ({', '.join(FLOAT_TYPES)})")
        return model_products(arguments.model, arguments.m, dtype, arguments.quantize)
    if arguments.quantize is not None:
        raise CommandError(f"--quantize needs --model; for one product, give --B={arguments.quantize}")

    sizes = _DEFAULT_M, arguments.n or _DEFAULT_N, arguments.k or _DEFAULT_K
    common = Request(*sizes, tuple(operands), arguments.slicing, arguments.group_count, arguments.batch or 1)
    if arguments.shapes is not None:
        _refuse_beside("--shapes", arguments, "m", "n", "k")
        return read_shapes(arguments.shapes, common, chosen)
    requests = (dataclasses.replace(common, m=m) for m in arguments.m or [common.m])
    return [product for request in requests for product in request.products(chosen)]


def _worth_running(products: list[Product], chosen: Sequence[Instance]) -> list[Product]:
    """Fails now, and not after a minute of measuring."""
    runnable = []
    complaints: dict[tuple[int, int, int], str] = {}
    for product in dict.fromkeys(products):
        native = NativeProduct.of(product)
        refusals = [instance.refusal(native) for instance in contenders(chosen, product)]
        if None in refusals:
            runnable.append(product)
        else:
            why = "; ".join(dict.fromkeys(map(str, refusals))) or "they are for other types or layouts"
            complaints.setdefault(product[:3], f"no instance that --kernels matches can compute {product}: {why}")
    if not runnable:
        raise CommandError(next(iter(complaints.values())))
    # A shape that runs in some types or layouts needs no remark on the others.
    for shape in sorted(complaints.keys() - {product[:3] for product in runnable}):
        _warn(complaints[shape])
    largest, available = max(runnable, key=memory_needed), machine.available_bytes()
    if (needed := memory_needed(largest)) > available:
        raise CommandError(f"{largest} needs about {needed / 1e9:.1f} GB of memory, and {available / 1e9:.1f} are free")
    return runnable


def output_path(arguments: argparse.Namespace) -> Path | None:
    if (name := arguments.output) is None:
        return None
    path = Path(name if name.lower().endswith(".csv") else f"{name}.csv")
    if not name or name.endswith("/") or not path.parent.is_dir() or path.is_dir():
        raise CommandError(f"--output must be a file in a folder that exists, got {name!r}")
    if arguments.shapes is not None and path.exists() and path.samefile(arguments.shapes):
        raise CommandError(f"--output must not be the file of shapes, got {name!r}")
    return path


class _Store:
    """The tuning file, for as long as it can be used."""

    def __init__(self, *, dry_run: bool) -> None:
        self.is_writable = not dry_run
        self.is_readable = True
        self.failure: str | None = None

    def find(self, product: Product) -> Entry | None:
        with self._guarded():
            return tuning_file.find(tuning_file.read(), Setting.current(), product) if self.is_readable else None
        return None

    def put(self, product: Product, result: Result, old: Entry | None) -> str:
        """Returns what became of the result."""
        winner = None if result.winner is None else result.winner.name
        if not self.is_writable or result.best is None:
            return "not stored"
        could_defend = result.incumbent is not None and result.incumbent.status != "refused"
        if winner is None and old is not None and old.instance is not None and not could_defend:
            return "kept"  # It may serve another size in the bucket, or another build.
        with self._guarded():
            if not tuning_file.store(Entry(Setting.current(), product, winner, result.winner_speedup), replacing=old):
                return "kept"
            return "untuned" if winner is None else "kept" if old and old.instance == winner else "stored"
        return "not stored"

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except UnreadableError as error:
            self.is_readable = self.is_writable = False
            _warn(f"{error}. It is left as it is, so nothing is stored.")
        except OSError as error:
            self.is_writable = False
            self.failure = f"cannot store the winners in {tuning_file.path()}: {error.strerror or error}"
            _warn(self.failure)


@contextlib.contextmanager
def _progress(done: int, total: int, product: Product, began: float) -> Iterator[Callable[[str], None]]:
    """Gives a function that shows the step. The bar goes when the product is done, to make way for its report."""
    with progress_bar() as progress:
        task, redrawn = progress.add_task("", total=total, completed=done), 0.0
        progress.tasks[0].start_time = began

        def show(step: str) -> None:
            nonlocal redrawn
            if time.monotonic() - redrawn > _SECONDS_BETWEEN_REDRAWS:
                progress.update(task, description=f"{product.m} x {product.n} x {product.k}: {step}", refresh=True)
                redrawn = time.monotonic()

        show("filling the operands")
        yield show


def _is_weight(product: Product) -> bool:
    """A batch's b, like that of groups along K, is an activation that has just been computed."""
    return product.slicing == "m" or (product.slicing == "none" and product.items == 1)


def _when_idle(race: Callable[[], Result], attempts: int) -> tuple[Result, bool]:
    """Repeats a race whose threads had to wait, as new ones do until each has found a core. Says if they still had."""
    for _ in range(attempts):
        started, waited = time.monotonic(), machine.seconds_kept_waiting()
        result = race()
        busy = machine.seconds_kept_waiting() - waited > _BUSY_SHARE * (time.monotonic() - started)
        if not busy or result.incorrect:
            break
    return result, busy


def run(arguments: argparse.Namespace, chosen: Sequence[Instance] | None, operands: Sequence[Operand]) -> int:
    check_timing_flags(arguments)
    if arguments.device not in ("0", "cpu"):
        raise CommandError(f"--device must be 0 or cpu, the only device that it can tune, got {arguments.device!r}")
    store = _Store(dry_run=arguments.dry_run)
    with torch_threads(arguments.threads or torch.get_num_threads()):
        field = chosen or manifest.instances()
        products = _worth_running(products_of(arguments, chosen, operands), field)
        report = Report(output_path(arguments), as_json=arguments.json)
        began = time.monotonic()
        try:
            for done, product in enumerate(products):
                old, cold = store.find(product), _is_weight(product) and not arguments.warm
                stored = None if old is None else old.instance
                # A machine that stays busy is not given the time for further attempts.
                attempts = 1 if report.outcomes and report.outcomes[-1].busy else _ATTEMPTS
                with _progress(done, len(products), product, began) as show:
                    try:
                        result, busy = _when_idle(
                            partial(tune, Workload(product, cold=cold), field, stored, arguments.seconds, show),
                            attempts,
                        )
                    except (MemoryError, RuntimeError) as error:  # PyTorch runs out of memory with the second.
                        raise CommandError(f"cannot run {product}: {error}") from error
                report.add(Outcome(product, cold, busy, result, store.put(product, result, old)))
        finally:
            # After Ctrl-C too.
            report.finish(unfinished=len(products) - len(report.outcomes))

    if disturbed := sum(outcome.busy for outcome in report.outcomes):
        share = f"{disturbed} of {len(products)} products"
        _warn(f"threads had to wait for a core in {share}, which distorts the times. Tune again on an idle machine.")
    incorrect = [trial.instance.name for outcome in report.outcomes for trial in outcome.result.incorrect]
    failures = [f"these gave wrong results: {', '.join(dict.fromkeys(incorrect))}"] if incorrect else []
    if failures := [*failures, *filter(None, [store.failure, report.failure])]:
        raise CommandError("; ".join(failures))
    return 0
