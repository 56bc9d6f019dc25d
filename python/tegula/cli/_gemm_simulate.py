"""`tegula gemm tune --soc`: checks an Ascend chip's instances on the simulator, and counts the bytes that they move."""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

from tegula.ascend._target import Chip
from tegula.cli._gemm_report import CASE_COLUMNS, case_cells
from tegula.cli._gemm_tune import output_path, products_of
from tegula.cli._shared import new_table, print_json, print_report, progress_bar
from tegula.cli.errors import CommandError
from tegula.gemm import machine
from tegula.gemm.ascend import AscendInstance, Trial, instances, try_instance
from tegula.gemm.product import Operand, Product
from tegula.gemm.request import takes
from tegula.gemm.workload import Workload, memory_needed

_SHOWN = 10
_COLUMNS = ("case_id", *CASE_COLUMNS, "status", "bytes_loaded", "bytes_stored", "reason")
_NOTICE = "Run on the simulator, which knows no times. Nothing is stored."

_Results = dict[Product, list[Trial]]


def _write_csv(path: Path, results: _Results) -> None:
    rows = [(product, trial) for product, trials in results.items() for trial in trials]
    try:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(_COLUMNS)
            for case, (product, trial) in enumerate(rows, 1):
                facts = trial.status, trial.bytes_loaded, trial.bytes_stored, trial.reason
                writer.writerow([case, *case_cells(product, trial.instance.name), *facts])
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None


def _print(product: Product, trials: list[Trial]) -> None:
    correct = sorted((each for each in trials if each.status == "correct"), key=lambda each: sum(each[3:]))
    table = new_table(["Instance"], ["Bytes loaded", "Bytes stored"])
    for trial in correct[:_SHOWN]:
        table.add_row(trial.instance.name, f"{trial.bytes_loaded:,}", f"{trial.bytes_stored:,}")
    wrong = [f"INCORRECT: {each.instance.name}: {each.reason}" for each in trials if each.status == "incorrect"]
    refused = len(trials) - len(correct) - len(wrong)
    print_report(f"{product}: {len(correct)} correct, {len(wrong)} incorrect, {refused} refused", table, *wrong, "")


def _try_all(plan: dict[Product, list[AscendInstance]], chip: Chip) -> _Results:
    results: _Results = {}
    with progress_bar() as progress:
        task = progress.add_task("", total=sum(map(len, plan.values())))
        for product, field in plan.items():
            if memory_needed(product) > machine.available_bytes():
                raise CommandError(f"{product} needs about {memory_needed(product) / 1e9:.1f} GB of memory")
            work, results[product] = Workload(product, cold=False), []
            for instance in field:
                progress.update(task, description=f"{product.m} x {product.n} x {product.k}", refresh=True)
                results[product].append(try_instance(instance, work, chip))
                progress.advance(task)
    return results


def run(
    arguments: argparse.Namespace, chip: Chip, chosen: Sequence[AscendInstance] | None, operands: Sequence[Operand]
) -> int:
    if arguments.model is not None:
        raise CommandError("--model does not go with --soc, since linear has no Ascend kernel")
    if chosen is None and not any(operand.dtype for operand in operands):
        operands = [operands[0]._replace(dtype="fp16"), *operands[1:]]
    output = output_path(arguments)
    products = products_of(arguments, chosen, operands)
    plan = {
        product: [
            each
            for each in chosen or instances(chip)
            if each.slicing == product.slicing and takes(each, product.operands)
        ]
        for product in products
        if product.b.layout != "packed" and product.c.layout == "row"
    }
    results = _try_all({product: field for product, field in plan.items() if field}, chip)
    trials = [trial for each in results.values() for trial in each]
    if all(trial.status == "refused" for trial in trials):
        why = "; ".join(dict.fromkeys(trial.reason for trial in trials)) or "they are for other types or layouts"
        raise CommandError(f"no such instance of {arguments.soc} can compute {products[0]}: {why}")

    if arguments.json:
        entries = [
            {
                **product.as_json(),
                "instances": [
                    {"name": trial.instance.name, **dict(list(trial._asdict().items())[1:])} for trial in each
                ],
            }
            for product, each in results.items()
        ]
        print_json({"soc": arguments.soc, "checked": "run on the simulator", "results": entries})
    else:
        for product, each in results.items():
            _print(product, each)
        print_report(_NOTICE)
    if output is not None:
        _write_csv(output, results)
    if incorrect := [trial.instance.name for trial in trials if trial.status == "incorrect"]:
        raise CommandError(f"these gave wrong results: {', '.join(dict.fromkeys(incorrect))}")
    return 0
