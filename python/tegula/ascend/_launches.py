"""Turns the vendor's dialect into C++, and leaves every line where it was."""

from collections.abc import Iterator
from typing import NamedTuple

from tegula.ascend._target import Kinds
from tegula.ascend._tokens import DEVICE_MARK, Token, is_name, partner

_STATEMENT_WORDS = {"return", "else", "do"}


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def _before_template_arguments(words: list[str], place: int) -> int:
    depth = 0
    while place > 0:
        if words[place] in ")]}":
            place = partner(words, place)
        depth += (words[place] == ">") - (words[place] == "<")
        place -= 1
        if depth == 0:
            break
    return place


def _callee(words: list[str], last: int) -> tuple[int, str]:
    """Where the expression that ends here starts, and its last name outside any brackets."""
    if words[last] == ")":
        first = partner(words, last)
        return first, _callee(words, last - 1)[1] if last - first > 1 else ""
    if words[last] == "]":
        return _callee(words, max(partner(words, last) - 1, 0)) if last > 0 else (0, "")
    first = _before_template_arguments(words, last) if words[last] == ">" else last
    name = words[first]
    if first > 0 and words[first - 1] == "template":
        first -= 1
    if first > 1 and words[first - 1] in ("::", ".", "->"):
        outer = words[first - 2]
        has_outer = words[first - 1] != "::" or outer == ">" or (is_name(outer) and outer not in _STATEMENT_WORDS)
        first = _callee(words, first - 2)[0] if has_outer else first - 1
    return first, name


def _end_of_configuration(words: list[str], place: int) -> int | None:
    while place < len(words) and words[place] != ";":
        if words[place : place + 4] == [">", ">", ">", "("]:
            return place
        place = (partner(words, place) if words[place] in "([{" else place) + 1
    return None


def _edits(tokens: list[Token], kinds: Kinds) -> Iterator[_Edit]:
    words = [token.text for token in tokens]
    for place, token in enumerate(tokens):
        if token.text == DEVICE_MARK:
            yield _Edit(token.start, token.end, " ")
        if token.text != "<" or place == 0 or words[place + 1 : place + 3] != ["<", "<"]:
            continue
        close = _end_of_configuration(words, place + 3)
        if close is None or words[place - 1] in ("operator", "<"):
            continue
        first, name = _callee(words, place - 1)
        name = name if is_name(name) else "kernel"
        launcher = f"::tegula::ascend::launcher<::tegula::ascend::KernelKind::{kinds.of(name)}>"
        yield _Edit(tokens[first].start, tokens[first].start, f' {launcher}("{name}", [=](auto... tegula_values) {{ ')
        yield _Edit(token.start, tokens[place + 2].end, "(tegula_values...); }, ")
        yield _Edit(tokens[close].start, tokens[close + 2].end, ")")
        # A template would take NULL for an integer.
        for argument in tokens[close + 3 : partner(words, close + 3)]:
            if argument.text == "__null":
                yield _Edit(argument.start, argument.end, "nullptr")


def rewrite(source: str, tokens: list[Token], kinds: Kinds) -> str:
    """`kernel<<<configuration>>>` becomes a call of `launcher`, with a closure that calls the kernel."""
    pieces, done = [], 0
    for start, end, text in sorted(_edits(tokens, kinds)):
        pieces += [source[done:start], text, "\n" * source.count("\n", start, end)]
        done = end
    return "".join([*pieces, source[done:]])
