"""What is public stays compatible, so a change to it must show in a diff of the snapshot.

To accept one: python tests/test_public_interface.py > tests/public_interface.txt
"""

import argparse
import inspect
import subprocess
import sys
from pathlib import Path

import tegula
from tegula.cli import build_parser


def signature(function):
    """Without annotations, which each Python prints in its own way."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])


def python_interface(path, value):
    if inspect.ismodule(value):
        for name in sorted(value.__all__):
            yield from python_interface(f"{path}.{name}", getattr(value, name))
    elif inspect.isclass(value):
        yield f"class {path}({', '.join(base.__name__ for base in value.__bases__)})"
        for name in sorted(vars(value)):
            if not name.startswith("_"):
                yield from python_interface(f"{path}.{name}", getattr(value, name))
    else:
        yield f"{path}{signature(value) if callable(value) else ''}"


def command_line(parser):
    words = {None: "VALUE", 0: "", "?": "[VALUE]", "*": "[VALUE ...]", "+": "VALUE ..."}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_line(command)
        else:
            yield " ".join(filter(None, [parser.prog, *action.option_strings, words[action.nargs]]))


def public_interface():
    return [*python_interface("tegula", tegula), *command_line(build_parser())]


def test_the_public_interface_is_the_snapshot():
    assert public_interface() == Path(__file__).with_name("public_interface.txt").read_text().splitlines()


def test_every_public_name_is_documented():
    modules = [
        tegula,
        tegula.ascend,
        tegula.geometry,
        tegula.kit,
        *(getattr(tegula.compat, name) for name in tegula.compat.__all__),
    ]
    assert [name for module in modules for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_compat_packages_load_on_first_use():
    code = """
        import sys, tegula
        assert "tegula.compat.pto_kernels" not in sys.modules
        assert tegula.compat.pto_kernels is sys.modules["tegula.compat.pto_kernels"]
        assert not hasattr(tegula.compat, "no_such_project")
    """
    subprocess.run([sys.executable, "-c", inspect.cleandoc(code)], check=True)


if __name__ == "__main__":
    print("\n".join(public_interface()))
