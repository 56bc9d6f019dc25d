"""What launches tell their caller."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

_MOST_FINDINGS_SHOWN = 10


@dataclass(frozen=True)
class Finding:
    """One mistake in a kernel's source, however often it happened."""

    kind: str
    file: str
    line: int
    message: str
    other_file: str
    """With `other_line`: the earlier access of a race, or where undefined data came from. Empty if there is none."""
    other_line: int
    count: int

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.line else ""
        return f"{place}{self.kind}: {self.message}" + (f" ({self.count} times)" if self.count > 1 else "")


@dataclass(frozen=True)
class LaunchReport:
    """What one `kernel<<<...>>>` did."""

    kernel: str
    blocks: int
    errors: list[Finding]
    warnings: list[Finding]
    peak_bytes: Counter[str]
    """For each buffer, the end of the highest range that any core touched."""
    instructions: Counter[str]
    """For each pipe, over all cores, without flags and barriers."""
    bytes_loaded: int
    bytes_stored: int
    """What instructions moved from and to global memory."""
    _trace: bytes = field(repr=False)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes each pipe's instructions, and the flags between them, for Perfetto. It shows order, and not time."""
        if not self._trace:
            raise ValueError("this launch has no trace; load its file with trace=True")
        Path(path).write_bytes(self._trace)


class Reports(list[LaunchReport]):
    """A report for each launch that a call made. `returned` is the function's own result, if that is a number."""

    returned: float | None = None


def _listing(findings: Sequence[Finding]) -> str:
    more = len(findings) - _MOST_FINDINGS_SHOWN
    return "\n".join([*map(str, findings[:_MOST_FINDINGS_SHOWN]), *([f"and {more} more in .findings"] * (more > 0))])


class KernelError(RuntimeError):
    """A call had `findings` that are errors. `reports` has those of all its launches."""

    def __init__(self, findings: list[Finding], reports: Reports) -> None:
        super().__init__(findings, reports)
        self.findings, self.reports = findings, reports

    def __str__(self) -> str:
        return _listing(self.findings)


class KernelWarning(UserWarning):
    """A call had `findings` that a chip may or may not forgive, such as a missing barrier within a pipe."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        return _listing(self.findings)


def raise_errors(reports: Reports, failure: str | None) -> list[Finding]:
    """Returns the warnings, if there are no errors. `failure` says why the launcher did not return."""
    errors = [finding for report in reports for finding in report.errors]
    if failure:
        errors.append(Finding("trap", "", 0, failure, "", 0, 1))
    if errors:
        raise KernelError(errors, reports)
    return [finding for report in reports for finding in report.warnings]
