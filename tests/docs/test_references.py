"""What the manual points to exists: pages, headings, commands, flags, functions and their keywords."""

import ast
import inspect
import pkgutil
import re
import shlex
from urllib.parse import unquote, urlsplit

import pytest
from manual import PAGES, ROOT, TUTORIALS, Page

import tegula
from tegula.cli import build_parser
from tegula.cli._shared import select_records

PARSER = build_parser()
# A shell's `tegula ...`, up to the next command or a redirection.
COMMAND = re.compile(r"(?:(?<!\S)|\.venv/bin/)tegula ([a-z-][^|&;>\n]*)")
SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
MODULES = [tegula, tegula.ascend, tegula.distributed, tegula.geometry, tegula.special, tegula.triton]
MODULES += [getattr(tegula.compat, name) for name in tegula.compat.__all__]


@pytest.fixture(params=PAGES)
def page(request):
    return PAGES[request.param]


def resolves(page, link):
    parts = urlsplit(link)
    if parts.scheme:
        return True
    target = page.path.parent / unquote(parts.path) if parts.path else page.path
    return target.exists() and (not parts.fragment or parts.fragment in Page(target).anchors)


def test_links_resolve(page):
    assert [link for link in page.links if not resolves(page, link)] == []


def test_the_readme_leads_to_every_page():
    linked = {urlsplit(link).path for link in PAGES["README.md"].links}
    assert {f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md")} <= linked


def parse(words):
    """The parsed arguments, or None if they are refused."""
    try:
        return PARSER.parse_args(words)
    except SystemExit as stop:
        return None if stop.code else words


def commands_in(script):
    """A substitution is a script of its own, and is left out of the command around it."""
    script = re.sub(r"#.*", "", script).replace("\\\n", " ")
    parts = [SUBSTITUTION.sub("", script), *SUBSTITUTION.findall(script)]
    return [shlex.split(command) for part in parts for command in COMMAND.findall(part)]


def test_commands_are_found_wherever_a_shell_would_run_them():
    script = 'A=1 tegula ops|wc\n.venv/bin/tegula bench \\\n$(ls) --json # tegula x\ncmake "$(tegula cmake-dir)"'
    assert commands_in(script) == [["ops"], ["bench", "--json"], ["cmake-dir"]]


def test_commands_in_blocks_parse(page):
    for block in page.blocks:
        for words in commands_in(block.code) if block.language in ("sh", "") else ():
            arguments = parse(words)
            assert arguments, f"line {block.line}: tegula {shlex.join(words)}"
            if page.name not in TUTORIALS:
                select_records(getattr(arguments, "operators", ()))


def test_commands_in_the_text_have_those_flags(page, capsys):
    """These may hold placeholders, or leave out what is required, so they are compared with the help."""
    for span in page.spans:
        if command := re.match(r"tegula (gemm [a-z]+|[a-z][a-z-]*)", span):
            assert parse([*command[1].split(), "--help"]), span
            offered = re.findall(r"--[\w-]+", capsys.readouterr().out)
            assert set(re.findall(r"--[\w-]+", span)) <= set(offered), span


def test_dotted_names_exist(page):
    def exists(name):
        try:
            return pkgutil.resolve_name(name) is not None
        except (AttributeError, ImportError):
            return False

    names = [found[0] for span in page.spans if (found := re.match(r"tegula(\.[A-Za-z]\w*)+(?=\(|$)", span))]
    assert page.name in TUTORIALS or [name for name in names if not name.endswith(".NAME") and not exists(name)] == []


def keywords_of(span):
    """The name and keywords of what reads as a call or a signature."""
    try:
        call = ast.parse(re.sub(r", (\*|/|\.\.\.)(?=[,)])", "", span), mode="eval").body
    except SyntaxError:
        return None, set()
    if not isinstance(call, ast.Call):
        return None, set()
    name = ast.unparse(call.func)
    return name.rpartition(".")[2] if name.startswith("tegula.") else name, {each.arg for each in call.keywords}


def takes(function, keywords):
    parameters = inspect.signature(function).parameters
    return keywords <= set(parameters) or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def test_signatures_in_the_text_have_those_keywords(page):
    for span in page.spans:
        name, keywords = keywords_of(span)
        functions = [getattr(module, name) for module in MODULES if name in module.__all__]
        assert not functions or any(takes(function, keywords) for function in functions), span


def test_the_readme_repeats_the_figures_of_the_other_pages():
    models, operators = (PAGES["performance.md"].rows(heading) for heading in ("Models", "Operators"))
    ratios = {(row[0].strip("`"), row[1].split(" H=")[0]): row[5] for row in operators}
    expected = [
        [cell.split()[-1] for cell in models[1][2:]],
        [ratios["chunk_gated_delta_rule", f"{dtype} T=2048"] for dtype in ("fp32", "bf16")],
        [ratios["chunk_kda", "fp32 T=2048"]],
        [ratios["flash_attention", f"{dtype} causal 2048x2048"] for dtype in ("fp32", "bf16")],
        [PAGES["training.md"].rows("Speed")[0][2]],
    ]
    assert [row[1].split(", ") for row in PAGES["README.md"].rows("Speed")] == expected
