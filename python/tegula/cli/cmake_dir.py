"""Print the folder that CMake's find_package(tegula) needs as tegula_DIR."""

import argparse

from tegula import _native


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    print(_native.installed_file("lib/cmake/tegula"))
    return 0
