"""Builds one of Tegula's own Ascend kernels for the simulator, within a build that has installed nothing yet."""

import argparse
import importlib
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType

_ROOT = Path(__file__).parents[1]


def _builder(build: Path) -> ModuleType:
    """Importing the packages themselves would load the libraries that are being built."""
    for name in ("tegula", "tegula.ascend", "tegula._native"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(_ROOT / "python" / name.replace(".", "/"))]

    def installed_file(name: str) -> Path:
        return (build if name.startswith("lib/") else _ROOT / "src" / "ascend") / name

    vars(sys.modules["tegula._native"]).update(installed_file=installed_file)
    return importlib.import_module("tegula.ascend._programs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("-o", dest="library", type=Path, required=True)
    parser.add_argument("-I", dest="folders", type=Path, action="append", default=[])
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--compiler", required=True)
    parser.add_argument("--soc", required=True)
    arguments = parser.parse_args()
    os.environ["TEGULA_CACHE_DIR"] = str(arguments.build / "cache")
    built = _builder(arguments.build).build(arguments.source, arguments.soc, arguments.folders, [arguments.compiler])
    shutil.copyfile(built, arguments.library)


if __name__ == "__main__":
    main()
