"""Print the folder that CMake's find_package(Tegula) needs as Tegula_DIR."""

import argparse

from tegula import _native


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    print(_native.installed_file("lib/cmake"))
    return 0
