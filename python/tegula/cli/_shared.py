"""Arguments and output that several commands have in common."""

import argparse
import difflib
import importlib.metadata
import json
import math
import re
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from tegula.cli.errors import CommandError
from tegula.testing.record import Record, load_records

# Far more would end the process inside OpenMP, which cannot report that it ran out of threads.
_MOST_THREADS = 1024


def add_json_flag(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def add_operator_names(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help="names from `tegula ops` (default: all)")


def check_timing_flags(arguments: argparse.Namespace) -> None:
    if arguments.threads is not None and not 1 <= arguments.threads <= _MOST_THREADS:
        raise CommandError(f"--threads must be from 1 to {_MOST_THREADS}, got {arguments.threads}")
    if arguments.seconds is not None and not 0 <= arguments.seconds < math.inf:
        raise CommandError(f"--seconds must be finite and at least 0, got {arguments.seconds}")


def _record_of_another_package(name: str) -> Record | None:
    for entry in importlib.metadata.entry_points(group="tegula.records", name=name):
        try:
            record: Record = entry.load()
        except ImportError as error:
            raise CommandError(f"cannot load {name}: {error}") from None
        return record
    return None


def select_records(names: Sequence[str]) -> list[Record]:
    """Takes a dotted path too, with or without its leading `tegula.`. Other packages' operators must be named."""
    records = dict(load_records())
    short_names = {record.name: name for name, record in records.items()}
    paths = [name.removeprefix("tegula.") for name in names]
    names = [short_names.get(path, path) for path in paths]
    for name in names:
        if name not in records and (record := _record_of_another_package(name)):
            records[name] = record
        if name not in records:
            close = difflib.get_close_matches(name, records)
            advice = f"did you mean {' or '.join(close)}?" if close else "`tegula ops` lists them"
            raise CommandError(f"there is no operator {name!r}; {advice}")
    return [records[name] for name in dict.fromkeys(names or records)]


def progress_bar() -> Progress:
    """On stderr, so that stdout holds only the report. It redraws only when told to, and so disturbs no timing."""
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    return Progress(*columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal)


def new_table(text: Sequence[str], numbers: Sequence[str] = ()) -> Table:
    """A table with these columns of text, then of numbers. A narrow terminal folds the cells, and cuts none short."""
    columns = [Column(title, overflow="fold") for title in text]
    columns += [Column(title, justify="right", overflow="fold") for title in numbers]
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def print_report(*parts: Table | str) -> None:
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # A file or a pipe gets one row a line.
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    # Rich pads each row to the longest, and those spaces would wrap in a pager.
    print(re.sub(r"(?m) +$", "", captured.get()), end="")


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2))
