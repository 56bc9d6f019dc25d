"""The analysed path against the one that goes lane by lane, and both against PyTorch."""

import pytest
import torch
from random_kernels import Writer, arguments, as_triton, on_pytorch

from tegula import _native


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 150))])
def test_both_paths_give_the_bits_of_pytorch(tmp_path, seed):
    source, sets = Writer(seed).source(), _native.instruction_sets()
    kernel = as_triton(source, tmp_path / f"kernel{seed}.py")
    with _native.use_instruction_set(sets[seed % len(sets)]):
        for draw in range(seed, seed + 6):
            expected = arguments(draw)
            on_pytorch(source, 3, *expected)
            for per_lane in (False, True):
                got = arguments(draw)
                kernel[(3,)](*got, per_lane=per_lane)
                assert torch.equal(got[3], expected[3]), f"{per_lane=}, {got[4:]}\n{source}"
