"""The generator of GEMM instances, run as the build runs it."""

import importlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tegula import _native
from tegula.gemm import manifest

GENERATOR = Path(__file__).parents[1] / "src" / "gemm" / "generator"


def generate(output, kernels="", isa="avx512_bf16"):
    command = [sys.executable, "-B", GENERATOR, f"--kernels={kernels}", f"--output={output}", "--isas", isa]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def names(tmp_path):
    def names(*args, **kwargs):
        result = generate(tmp_path / "instances.cpp", *args, **kwargs)
        assert result.returncode == 0, result.stderr
        return re.findall(r'{"(\w+)"', (tmp_path / "instances.cpp").read_text())

    return names


def families(names):
    return {re.split(r"_(?:fp\d+|bf16|float|int8|any)x", name)[0] for name in names}


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(GENERATOR)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return importlib.import_module


def test_the_manifest_is_what_was_generated(names, module, instruction_set):
    generated = names(isa=instruction_set)
    assert [instance.name for instance in manifest.instances()] == generated
    assert len(set(generated)) == len(generated)
    assert module("cpu").INSTRUCTION_SETS[instruction_set].panel_width == _native.panel_width()
    for instance in manifest.instances():
        assert instance.numbered_family == module("instance").NUMBERED_NAMES.get(instance.family)


@pytest.mark.parametrize(
    ("kernels", "kept"),
    [
        ("00_basic_matmul", {"basic_matmul"}),
        ("02_grouped_matmul_slice_m", {"grouped_matmul_slice_m"}),
        ("06_optimized_matmul_without_padding", {"optimized_matmul_without_padding"}),
        ("06_optimized_matmul_padding_a_only", {"optimized_matmul_padding_a_only"}),
        ("06_optimized_matmul_padding_b_only", {"optimized_matmul_padding_b_only"}),
        ("06_optimized_matmul_padding_ab", {"optimized_matmul_padding_ab"}),
        ("08_grouped_matmul", {"grouped_matmul"}),
        ("catlass_gemm_08_grouped_matmul", {"grouped_matmul"}),
        ("12_quant_matmul", {"quant_matmul"}),
        ("grouped_matmul", {"grouped_matmul", "grouped_matmul_slice_m"}),
        ("splitk, few_rows_dot", {"splitk_matmul", "few_rows_dot"}),
        ("padding_?_only", {"optimized_matmul_padding_a_only", "optimized_matmul_padding_b_only"}),
        ("general", set()),
    ],
)
def test_a_filter_keeps_its_families_and_the_general_instance(names, kernels, kept):
    *others, last = names(kernels)
    assert families(others) == kept
    assert last.startswith("general_matmul")


def test_a_glob_picks_within_a_family(names):
    kept = [name for name in names() if name.startswith("basic_matmul_bf16") and name.endswith("_8x48_transposed")]
    assert kept
    assert names("00_basic_matmul_bf16*8x48_transposed")[:-1] == kept


@pytest.mark.parametrize(
    ("kernels", "complaint"),
    [
        ("43_ascend950_basic_matmul", "'43_ascend950_basic_matmul'. It belongs to: ascend950"),
        ("32x128x128_32x128x32", "It belongs to: ascend910b, ascend910_93"),
        ("basic_matmul,splitc", "matches 'splitc'. Its families are: "),
        ("BASIC_MATMUL", "matches 'BASIC_MATMUL'"),
        ("basic_matmul,", "matches ''"),
        ('"; int x; //', "matches '\"; int x; //'"),
    ],
)
def test_a_pattern_that_matches_nothing_writes_nothing(tmp_path, kernels, complaint):
    result = generate(tmp_path / "instances.cpp", kernels)
    assert result.returncode != 0
    assert complaint in result.stderr
    assert not (tmp_path / "instances.cpp").exists()


def test_an_unchanged_source_keeps_its_date(tmp_path):
    dates = []
    for _ in range(2):
        generate(tmp_path / "instances.cpp")
        dates.append((tmp_path / "instances.cpp").stat().st_mtime_ns)
    assert dates[0] == dates[1]


def test_registers_and_caches_prune_the_space_of_a_cpu(module):
    cpu = module("cpu")
    assert cpu.register_tiles(cpu.INSTRUCTION_SETS["avx2"]) == [(6, 16)]
    assert cpu.register_tiles(cpu.INSTRUCTION_SETS["avx512"]) == [(6, 64), (8, 48), (8, 32)]

    def deepest(isa):
        found = [each for each in cpu.instances(cpu.INSTRUCTION_SETS[isa]) if each.name.startswith("basic_matmul_bf16")]
        return max(each.block.k for each in found if each.block.n == 256)

    # Without its own instructions, bf16 is packed as fp32.
    assert (deepest("avx512"), deepest("avx512_bf16")) == (1024, 2048)


def test_buffers_prune_the_ascend_spaces_to_the_sizes_of_catlass(module):
    ascend = module("ascend")
    counts = Counter(each.family for chip in ("ascend910b", "ascend950") for each in ascend.instances(chip))
    assert list(counts.values()) == [1701, 576, 576, 2376, 2376, 2376, 2376, 481, 354]
