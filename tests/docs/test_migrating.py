"""The page for people who come from other projects agrees with what tegula.compat has."""

import re

import pytest
from manual import PAGES

from tegula import compat
from tegula.compat.ops_multimodal_fusion._routes import routes

MIGRATING = PAGES["migrating.md"]
# The headings under which each adapter's own page has its table of functions.
TABLES = {
    "pto_kernels": ("pto-kernels.md", ["General operators and inverses", "The stages of the delta rules"]),
    "torch_mlu_ops": ("torch-mlu-ops.md", ["torch_mlu_ops"]),
    "ops_multimodal_fusion": ("ops-multimodal-fusion.md", ["Routes"]),
}


def names_in(cell):
    return [name for span in re.findall(r"`([^`]+)`", cell) for name in re.findall(r"\w+", span)]


@pytest.mark.parametrize("module", compat.__all__)
def test_every_function_is_in_a_table_that_the_page_links_to(module):
    page, headings = TABLES[module]
    assert page in {link.partition("#")[0] for link in MIGRATING.links}
    cells = [cell for heading in headings for row in PAGES[page].rows(heading) for cell in row]
    assert set(getattr(compat, module).__all__) <= {name for cell in cells for name in names_in(cell)}


def test_functions_that_are_said_to_have_no_adapter_have_none():
    absent = {name for names, _ in MIGRATING.rows("Functions without an adapter") for name in names_in(names)}
    assert absent
    assert not absent & set(compat.torch_mlu_ops.__all__)
    assert f"[{len(compat.torch_mlu_ops.__all__)} functions](torch-mlu-ops.md)" in MIGRATING.text


def test_the_table_of_routes_says_which_names_run_on_pytorch():
    rows = [row for row in PAGES["ops-multimodal-fusion.md"].rows("Routes") if len(row) == 3]
    assert [len(names_in(names)) for names, _, _ in rows] == [int(count) for _, count, _ in rows]
    said = {name: where.startswith("PyTorch") for names, _, where in rows for name in names_in(names)}
    assert said == {route.name: route.operator is None or route.is_only_for_ascend for route in routes()}
