"""Kernels for the simulator's tests: the files in kernels/, and many short ones that compile together."""

import functools
import inspect
import re
import warnings
from pathlib import Path

import pytest

from tegula import ascend

KERNELS = Path(__file__).with_name("kernels")
SOCS = ["ascend910b", "ascend950"]
each_soc = pytest.mark.parametrize("soc", SOCS)


def outcome(launcher, *arguments):
    """The reports, whatever they hold."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ascend.KernelWarning)
        try:
            return launcher(*arguments)
        except ascend.KernelError as error:
            return error.reports


class Snippets:
    """Bodies of kernels, each with the pointers `x`, `y` and `z`, and what kernels/snippets.h declares.

    A line that ends in `// KIND` must get an error of that kind, and one that ends in `// warns KIND` a warning.
    """

    def __init__(self, kind, bodies):
        self.kind, self.bodies = kind, {name: inspect.cleandoc(body) for name, body in bodies.items()}
        self.numbers = {name: number for number, name in enumerate(bodies)}
        self.expected = {}
        lines = ['#include "snippets.h"']
        for name, body in self.bodies.items():
            kernel = f"kernel_{self.numbers[name]}"
            lines.append(f"__global__ AICORE void {kernel}(__gm__ void* x, __gm__ void* y, __gm__ void* z) {{")
            self.expected[name] = set()
            for line in body.splitlines():
                lines.append(line)
                marks = re.findall(r"// (warns )?(\w+)", line)
                self.expected[name] |= {(kind, len(lines), bool(warns)) for warns, kind in marks}
            lines.append(f'}} extern "C" void launch_{kernel}(int blocks, void* x, void* y, void* z) {{')
            lines.append(f"{kernel}<<<blocks, nullptr, nullptr>>>(x, y, z); }}")
        self.source = "\n".join(lines)
        self.load = functools.cache(self._load)

    def _load(self, folder, **options):
        path = folder / f"snippets_{id(self)}.cpp"
        path.write_text(self.source)
        return ascend.load(path, kind=self.kind, include_dirs=[KERNELS], **options)

    def launcher(self, folder, name, **options):
        return getattr(self.load(folder, **options), f"launch_kernel_{self.numbers[name]}")

    def assert_findings(self, name, report):
        found = {(each.kind, _line_in_body(each), each in report.warnings) for each in report.errors + report.warnings}
        assert found == self.expected[name], "\n".join(map(str, report.errors + report.warnings))


def _line_in_body(finding):
    """Where a helper is at fault, the message ends with its callers."""
    if Path(finding.file).name.startswith("snippets_"):
        return finding.line
    return int(re.search(r"Called from .*?snippets_\d+\.cpp:(\d+)", finding.message)[1])
