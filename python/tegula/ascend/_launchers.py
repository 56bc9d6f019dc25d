"""Finds the `extern "C"` host functions that a file defines. Their types are left to the compiler."""

from collections.abc import Iterator
from typing import NamedTuple

from tegula.ascend._tokens import DEVICE_MARK, is_name, partner

_TAKE_BRACKETS = {"__attribute__", "__declspec", "alignas", "decltype", "noexcept", "throw", "__asm__", "asm"}
_TYPE_WORDS = {"void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "const"}


class Launcher(NamedTuple):
    name: str
    qualified_name: str
    parameters: list[str]
    """Their names, or "" for none."""


class _Function(NamedTuple):
    launcher: Launcher
    is_c: bool
    is_defined: bool
    is_hidden: bool


def _parameter_names(words: list[str]) -> list[str]:
    groups: list[list[str]] = [[]]
    place = depth = 0
    while place < len(words):
        depth += (words[place] == "<") - (words[place] == ">")
        if words[place] == "," and depth <= 0:
            groups.append([])
        elif words[place] in "([{":
            place = partner(words, place)
        elif words[place] not in _TAKE_BRACKETS:
            groups[-1].append(words[place])
        place += 1
    declared = [group[: group.index("=")] if "=" in group else group for group in groups]
    return [d[-1] if len(d) > 1 and is_name(d[-1]) and d[-1] not in _TYPE_WORDS else "" for d in declared]


def _function(head: list[str], scope: str, is_c: bool, is_defined: bool) -> _Function | None:
    place = 1
    while place < len(head) and head[place] != "=":
        if head[place] == "(" and head[place - 1] not in _TAKE_BRACKETS:
            name, parameters = head[place - 1], head[place + 1 : partner(head, place)]
            if not is_name(name) or "operator" in head[:place] or head[place - 2] == "::":
                return None
            is_hidden = "..." in parameters or not {DEVICE_MARK, "static", "template", "typedef"}.isdisjoint(head)
            launcher = Launcher(name, f"{scope}::{name}", _parameter_names(parameters))
            return _Function(launcher, is_c or '"C"' in head[:place], is_defined, is_hidden)
        place = (partner(head, place) if head[place] in "([" else place) + 1
    return None


def _functions(words: list[str], scope: str = "", is_c: bool = False) -> Iterator[_Function]:
    start = place = 0
    while place < len(words):
        word = words[place]
        end = partner(words, place) if word in "([{" else place
        if word in "{;":
            head, body = words[start:place], words[place + 1 : end]
            if word == "{" and "namespace" in head[:2]:
                name = "".join(head[head.index("namespace") + 1 :])
                yield from _functions(body, f"{scope}::{name}" if name else scope, is_c)
            elif word == "{" and len(head) == 2 and head[0] == "extern":
                yield from _functions(body, scope, head[1] == '"C"')
            elif function := _function(head, scope, is_c, word == "{"):
                yield function
            start = end + 1
        place = end + 1


def find_launchers(words: list[str]) -> list[Launcher]:
    """A declaration may give a function its linkage, or make it a kernel, ahead of its definition."""
    functions = list(_functions(words))
    names = {f.launcher.qualified_name for f in functions if f.is_c}
    names -= {f.launcher.qualified_name for f in functions if f.is_c and f.is_hidden}
    defined = [f for f in functions if f.is_defined and not f.is_hidden and f.launcher.qualified_name in names]
    # Of overloads, the one that says `extern "C"` itself comes last, and stays.
    return list({f.launcher.name: f.launcher for f in sorted(defined, key=lambda f: f.is_c)}.values())
