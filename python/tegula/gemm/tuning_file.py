"""The file of winners, whose format docs/tuning.md gives. `import tegula` reads it, so this imports little."""

import contextlib
import json
import math
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tegula import _native
from tegula._cache import cache_folder
from tegula.gemm import manifest
from tegula.gemm.machine import cpu_identity
from tegula.gemm.product import MOST_SIZE, Operand, Product

VERSION = 1
_LOCK_SECONDS = 60


class UnreadableError(Exception):
    """The file is damaged, newer than this release, or out of reach. Nothing ever writes over such a file."""


class Setting(NamedTuple):
    """Where a result applies."""

    cpu: str
    instruction_set: str
    threads: int

    @classmethod
    def current(cls) -> "Setting":
        return cls(cpu_identity(), _native.active_instruction_set(), torch.get_num_threads())


class Entry(NamedTuple):
    setting: Setting
    product: Product
    instance: str | None
    """None if nothing beat the untuned choice."""
    speedup: float

    def covers(self, setting: Setting, product: Product) -> bool:
        return self.setting == setting and manifest.share_a_winner(self.product, product)


def path() -> Path:
    return cache_folder() / "gemm-tuning.json"


def _parse_entry(fields: Any) -> Entry:
    def text(name: str) -> str:
        if not isinstance(value := fields.get(name), str) or not value.isprintable():
            raise ValueError(f'"{name}" must be text')
        return value

    def size(name: str) -> int:
        if type(value := fields.get(name)) is not int or not 1 <= value <= MOST_SIZE:
            raise ValueError(f'"{name}" must be a positive integer')
        return value

    def operand(name: str) -> Operand:
        return Operand(*text(name).partition(":")[::2])

    if not isinstance(fields, dict):
        raise ValueError("an entry must be an object")
    if not isinstance(speedup := fields.get("speedup"), int | float) or not 0 < speedup < math.inf:
        raise ValueError('"speedup" must be a positive number')
    operands = operand("a"), operand("b"), operand("c")
    return Entry(
        Setting(text("cpu"), text("instruction_set"), size("threads")),
        Product(size("m"), size("n"), size("k"), *operands, text("slicing"), size("count")),
        None if fields.get("instance") is None else text("instance"),
        speedup,
    )


def _read() -> tuple[dict[str, Any], list[Entry]]:
    """The document as it is, with whatever a later release has added, and its entries."""
    try:
        document = json.loads(path().read_bytes())
        if not isinstance(document, dict) or type(version := document.get("version")) is not int or version < 1:
            raise ValueError('it has no "version"')
        if version > VERSION:
            raise UnreadableError(f"{path()} is from a newer Tegula (version {version}; this one reads {VERSION})")
        if not isinstance(document.get("entries"), list):
            raise ValueError('it has no list of "entries"')
        return document, [_parse_entry(fields) for fields in document["entries"]]
    except (FileNotFoundError, NotADirectoryError):
        return {"version": VERSION, "entries": []}, []
    except OSError as error:
        raise UnreadableError(f"{path()} cannot be read ({error.strerror})") from error
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"{path()} is damaged ({error})") from error


def read() -> list[Entry]:
    """Needs no lock, since a writer replaces the whole file at once."""
    return _read()[1]


def find(entries: list[Entry], setting: Setting, product: Product) -> Entry | None:
    return next((entry for entry in reversed(entries) if entry.covers(setting, product)), None)


def _write(document: dict[str, Any]) -> None:
    target = path().resolve()  # A link stays a link.
    draft = target.with_name(f"{target.name}.{os.getpid()}.tmp")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(json.dumps(document, indent=1) + "\n")
            file.flush()
            os.fsync(file.fileno())
        # This writer's umask might lock out the others who share the file. Some file systems have no modes.
        with contextlib.suppress(OSError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def store(entry: Entry, *, replacing: Entry | None) -> bool:
    """Puts the entry in the place of the one that it was measured against, and leaves all others as they are now.

    If another process has filled that place meanwhile, the greater speedup stays. Returns whether this entry did.
    """
    from filelock import FileLock

    path().parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path().resolve()}.lock", timeout=_LOCK_SECONDS):
        document, entries = _read()
        rival = find(entries, entry.setting, entry.product)
        if rival is not None and rival != replacing and rival.speedup > entry.speedup:
            return False
        pairs = zip(document["entries"], entries, strict=True)
        others = [fields for fields, old in pairs if not old.covers(entry.setting, entry.product)]
        result = {"instance": entry.instance, "speedup": round(entry.speedup, 3)}
        _write(document | {"entries": [*others, entry.setting._asdict() | entry.product.as_json() | result]})
    return True


def use_winners() -> None:
    """Makes dispatch use the file's winners for this CPU, and no others."""
    try:
        entries = read()
    except UnreadableError as error:
        entries = []
        advice = "Products run untuned, and the file is left as it is. To tune afresh, move it away"
        warnings.warn(f"tegula: {error}. {advice}.", RuntimeWarning, stacklevel=2)
    manifest.set_winners(
        [
            (setting.instruction_set, setting.threads, product, instance)
            for setting, product, instance, _ in entries
            if instance is not None and setting.cpu == cpu_identity()
        ]
    )
