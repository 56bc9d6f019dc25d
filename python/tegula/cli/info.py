"""Show the build, this machine, and what runs where."""

import argparse
import importlib.metadata
import platform
from typing import Any

from tegula import _cuda, _native
from tegula.cli._devices import describe_gpu, driven_gpus, gpus
from tegula.cli._machine import describe_machine
from tegula.cli._shared import add_json_flag, new_table, print_json, print_report
from tegula.gemm import manifest, tuning_file
from tegula.testing.record import load_records

_OPTIONAL_PACKAGES = ("transformers", "matplotlib", "onnxruntime", "onnx", "fla-core")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_flag(parser)


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _tuning() -> dict[str, Any]:
    try:
        entries, problem = tuning_file.read(), None
    except tuning_file.UnreadableError as error:
        entries, problem = [], str(error)
    applying = [entry.instance for entry in entries if entry.setting == tuning_file.Setting.current()]
    built = {instance.name for instance in manifest.instances()}
    counts = {"entries": len(entries), "applying": len(applying), "winners": sum(name in built for name in applying)}
    return {"file": str(tuning_file.path()), "problem": problem, **counts}


def _tuning_text(tuning: dict[str, Any]) -> str:
    counts = "{entries} entries, {applying} for this CPU, instruction set and threads, {winners} of those with a winner"
    text = "{file}: " + (counts if tuning["entries"] else "nothing yet; see `tegula gemm tune`")
    return str(tuning["problem"] or text.format(**tuning))


def _gpu_row(card: dict[str, Any]) -> str:
    lack = "too old for our kernels" if _cuda.IS_BUILT else "not used by this build (./build.sh --soc=cuda)"
    return "{device}, {name} ({architecture})".format(**card) + ("" if card["driven"] else f", {lack}")


def _rows(facts: dict[str, Any]) -> dict[str, str]:
    amx = "AMX: linear hands half-precision products of more than a few rows to PyTorch"
    return {
        "Tegula": f"{facts['tegula']} for {facts['target']}, build {facts['build_id']}, by {facts['compiler']}",
        "PyTorch": f"{facts['torch']}, on Python {facts['python']}",
        "CPU": facts["cpu"],
        "Threads": str(facts["threads"]),
        "Instruction set": f"{facts['instruction_set']} (TEGULA_ISA may be {', '.join(facts['instruction_sets'])})",
        "int8 products": "VNNI" if facts["vnni"] else "16-bit multiply-adds",
        "Matrix unit": amx if facts["matrix_unit"] else "none",
        "GPU": "\n".join(map(_gpu_row, facts["gpus"])) or "none",
        "Kernels": ", ".join(facts["libraries"]),
        "Tuning": _tuning_text(facts["tuning"]),
        "CUDA kernels": ", ".join(facts["cuda_kernels"]) or "none in this build",
        "Plain PyTorch": "devices and gradients that `tegula ops` does not list as native",
        "Optional": ", ".join(f"{name} {version or 'not installed'}" for name, version in facts["packages"].items()),
    }


def run(arguments: argparse.Namespace) -> int:
    build = _native.build_info()
    facts = {
        "tegula": _version("tegula"),
        "target": build.target,
        "build_id": build.build_id,
        "compiler": build.compiler,
        "python": platform.python_version(),
        **describe_machine(),
        "instruction_sets": _native.instruction_sets(),
        "vnni": _native.has_vnni(),
        "matrix_unit": _native.has_matrix_unit(),
        "libraries": build.libraries,
        "tuning": _tuning(),
        "gpus": [describe_gpu(gpu) | {"driven": gpu in driven_gpus()} for gpu in gpus()],
        "cuda_kernels": [name for name, each in load_records().items() if build.target == "cuda" and each.cuda_kernel],
        "packages": {name: _version(name) for name in _OPTIONAL_PACKAGES},
    }
    if arguments.json:
        print_json(facts)
    else:
        table = new_table(["Subject", "Fact"])
        table.show_header = False
        for row in _rows(facts).items():
            table.add_row(*row)
        print_report(table)
    return 0
