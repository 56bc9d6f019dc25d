"""The user's own tokens in a preprocessed C++ file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

DEVICE_MARK = "__tegula_on_device__"

_LINE_MARKER = re.compile(r'^# \d+ "(?P<file>.*)"(?P<flags>[ \d]*)$', re.MULTILINE)
# Angle brackets come singly, since two may close two templates.
_TOKEN = re.compile(
    r"""
    (?P<directive>^\#.*$)
    | (?:u8|[uUL])?R"(?P<fence>[^(\s]*)\((?s:.*?)\)(?P=fence)"
    | (?:u8|[uUL])?(?:"(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*')
    | \.?\d(?:[eEpP][+-]|'\w|[\w.])*
    | \[\s*aicore\s*\]
    | \w+ | :: | -> | \.\.\. | \S
    """,
    re.MULTILINE | re.VERBOSE,
)
_CLOSER_OF = {"(": ")", "[": "]", "{": "}"}
_OPENER_OF = {closer: opener for opener, closer in _CLOSER_OF.items()}


class Token(NamedTuple):
    text: str
    start: int
    end: int


def is_name(text: str) -> bool:
    return text.isidentifier()


def _own_stretches(source: str) -> Iterator[tuple[int, int]]:
    start, is_own = 0, True
    for marker in _LINE_MARKER.finditer(source):
        if is_own:
            yield start, marker.start()
        start = marker.end()
        is_own = "3" not in marker["flags"].split() and "include/tegula/ascend/" not in marker["file"]
    if is_own:
        yield start, len(source)


def own_tokens(source: str) -> list[Token]:
    """Without those of the system's headers and the simulator's. `[aicore]` reads as the device mark."""
    return [
        Token(DEVICE_MARK if len(found[0]) > 1 and found[0][0] == "[" else found[0], *found.span())
        for start, end in _own_stretches(source)
        for found in _TOKEN.finditer(source, start, end)
        if not found["directive"]
    ]


def partner(words: list[str], place: int) -> int:
    """Of the bracket at this place. If it has none, the compiler will say so, and this is the end that it ran to."""
    step = 1 if words[place] in _CLOSER_OF else -1
    own, other = words[place], (_CLOSER_OF | _OPENER_OF)[words[place]]
    depth = 0
    for index in range(place, len(words) if step > 0 else -1, step):
        depth += (words[index] == own) - (words[index] == other)
        if depth == 0:
            break
    return index
