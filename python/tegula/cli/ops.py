"""List the operators, what each runs on, and how that was checked."""

import argparse
import inspect
from typing import Any

from rich.table import Table

from tegula import _native
from tegula.cli._devices import describe_gpu, driven_gpus
from tegula.cli._shared import add_json_flag, new_table, print_json, print_report
from tegula.compat import ops_multimodal_fusion
from tegula.compat.ops_multimodal_fusion._routes import Route, routes
from tegula.testing.ascend import has_kernel
from tegula.testing.record import Record, load_records

_TITLES = {
    "name": "Operator",
    "family": "Family",
    "summary": "Computes",
    "cpu": "On the CPU",
    "cuda": "On CUDA",
    "ascend": "On Ascend",
    "gradients": "Gradients",
}
_CHIPS = {"ascend910b": "910b", "ascend910_93": "910_93", "ascend950": "950"}
_CHECKED = {"cpu": "run on hardware", "cuda": "run on hardware"} | dict.fromkeys(_CHIPS, "run on the simulator")
_HOW_CHECKED = (
    "CPU kernels have run on hardware (x86-64) and under emulation (NEON), and CUDA kernels on hardware. "
    "Ascend kernels have run on the simulator, and never on hardware."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    add_json_flag(formats)
    formats.add_argument("--markdown", action="store_true", help="print the table as Markdown, as for a cuda build")


def _describe(record: Record, native: set[str], with_cuda: bool) -> dict[str, Any]:
    on_cpu = (record.wraps or record.short_name) in native
    chips = [chip for chip in _CHIPS if has_kernel(record, chip)]
    targets = ["cpu"] * on_cpu + ["cuda"] * bool(record.cuda_kernel) + chips
    return {
        "name": record.short_name,
        "family": record.family,
        "summary": record.summary,
        "cpu": "native" if on_cpu else "PyTorch",
        "cuda": "native" if with_cuda and record.cuda_kernel else "PyTorch",
        "ascend": f"{', '.join(_CHIPS[chip] for chip in chips)} (simulator)" if chips else "PyTorch",
        "gradients": "native" if record.backward else "PyTorch",
        "targets": {target: _CHECKED[target] for target in targets},
    }


def _operators(*, with_cuda: bool) -> list[dict[str, Any]]:
    native = {name for names in _native.build_info().libraries.values() for name in names}
    return [_describe(record, native, with_cuda) for record in load_records().values()]


def _describe_route(route: Route, operators: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A name of ops-multimodal-fusion has the targets of its operator, if it has one."""
    row: dict[str, Any] = dict.fromkeys(_TITLES, "PyTorch") | {"targets": {}}
    if own := operators.get(route.operator or ""):
        on_chips = {
            "ascend": own["ascend"],
            "targets": {chip: how for chip, how in own["targets"].items() if chip in _CHIPS},
        }
        row |= on_chips if route.is_only_for_ascend else own
    summary = inspect.getdoc(getattr(ops_multimodal_fusion, route.name)) or ""
    return row | {
        "name": f"ops_multimodal_fusion.{route.name}",
        "family": "ops-multimodal-fusion",
        "summary": summary.partition("\n")[0],
        "operator": route.operator,
    }


def _route_table() -> Table:
    groups: dict[str, list[str]] = {
        "Its own operator": [],
        "Another operator": [],
        "PyTorch, but ours on Ascend": [],
        "PyTorch": [],
    }
    own, another, on_ascend, on_pytorch = groups.values()
    for route in routes():
        if route.operator is None:
            on_pytorch.append(route.name)
        elif route.operator == route.name:
            (on_ascend if route.is_only_for_ascend else own).append(route.name)
        else:
            (on_ascend if route.is_only_for_ascend else another).append(f"{route.name} ({route.operator})")
    table = new_table(["Runs on", "Names in tegula.compat.ops_multimodal_fusion"])
    for title, names in groups.items():
        table.add_row(title, ", ".join(names))
    return table


def _markdown(operators: list[dict[str, Any]]) -> str:
    rows = [list(_TITLES.values()), ["---"] * len(_TITLES)]
    rows += [[f"`{each[key]}`" if key == "name" else each[key] for key in _TITLES] for each in operators]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def run(arguments: argparse.Namespace) -> int:
    # The docs describe every build.
    operators = _operators(with_cuda=arguments.markdown or _native.build_info().target == "cuda")
    if arguments.json:
        by_name = {each["name"]: each for each in operators}
        print_json(operators + [_describe_route(route, by_name) for route in routes()])
    elif arguments.markdown:
        print(_markdown(operators))
    else:
        table = new_table(list(_TITLES.values()))
        for each in operators:
            table.add_row(*(each[key] for key in _TITLES))
        print_report(table, "", _route_table())
        print_report(f"\nNative kernels use {_native.active_instruction_set()} here.", _HOW_CHECKED)
        for gpu in driven_gpus():
            print_report(
                "CUDA kernels run on {device}, {name}, for calls without gradients.".format(**describe_gpu(gpu))
            )
        if _native.has_matrix_unit():
            print_report(
                "This CPU has AMX, so linear hands half-precision products of more than a few rows to PyTorch."
            )
        print_report(
            "On another device, or for gradients that are not native, an operator runs as plain PyTorch and warns once."
        )
    return 0
