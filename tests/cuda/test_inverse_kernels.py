"""The paths of the CUDA inverse that the records' samples leave out. Under emulation, and on a GPU."""

import pytest
import torch

import tegula
from tegula.compat import pto_kernels
from tegula.testing import checks
from tegula.testing.accuracy import assert_accurate
from tegula.testing.gpu import on_device
from tegula.testing.inputs import Draw, describe
from tegula.testing.record import load_records
from tegula.testing.records.inverse import mild, rec_unroll, strict
from tegula.testing.triangles import TRIANGLES, relative_error

each_triangle = pytest.mark.parametrize("upper", [False, True], ids=["lower", "upper"])


def check(name, device, **arguments):
    with checks.context(describe(arguments)):
        checks.check_values(on_device(load_records()[name], device), arguments)


def invert_chunks(m, cu_seqlens, upper, device):
    return pto_kernels.pto_tri_inv_rec_unroll(m.to(device), cu_seqlens.to(device), True, not upper).cpu()


@each_triangle
@pytest.mark.parametrize("types", ["fp32", "bf16", "fp16"])
def test_only_the_strict_triangle_is_read_at_every_size(device, upper, types):
    for n in (2, 4, 12, 16, 17, 28, 32, 36, 63, 64, 68, 100, 127, 128, 129, 196):
        m = mild(Draw(types), 19 if n <= 32 else 5 if n <= 64 else 2, n, n)
        check("unit_tri_inv", device, m=m.where(strict(torch.ones(n, n), upper).bool(), torch.nan), upper=upper)


@each_triangle
@pytest.mark.parametrize("length", [16, 32, 64, 128, 136])
def test_short_chunks_read_nothing_beside_them(device, upper, length):
    lengths = [length + 1, 0, 6, length // 2, length, length - 1]
    cu_seqlens = torch.tensor([0, *lengths]).cumsum(0)
    m = mild(Draw("bf16"), 1, sum(lengths), 2, length)
    for sequence in m.split(lengths, 1):
        for chunk in sequence.split(length, 1):
            chunk[..., chunk.shape[1] :] = torch.nan
    arguments = dict(M=m, cu_seqlens=cu_seqlens, is_bsnd_format=True, is_lower=not upper)
    check("pto_tri_inv_rec_unroll", device, **arguments)


@each_triangle
@pytest.mark.parametrize("length", [5, 16, 40, 128, 140])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_zeros_stay_zero_beside_values_that_are_not_finite(device, upper, length, value):
    cu_seqlens = torch.tensor([0, length, 2 * length - 2])
    m = mild(Draw(), 1, 2 * length - 2, 1, length)
    is_zero = rec_unroll(m.double(), cu_seqlens, True, not upper) == 0
    m[:, 1::3] = value
    assert not invert_chunks(m, cu_seqlens, upper, device)[is_zero].any()


def test_offsets_may_leave_tokens_out(device):
    m, lengths = mild(Draw(), 1, 700, 1, 4), torch.arange(400) % 4
    cu_seqlens = torch.cat([lengths[:1], lengths.cumsum(0)])
    got = invert_chunks(m, cu_seqlens + 41, False, device)
    assert_accurate(got[:, 41:641], rec_unroll(m[:, 41:641].double(), cu_seqlens, True, True), 4)
    assert not got[:, :41].any()
    assert not got[:, 641:].any()


@pytest.mark.parametrize("name", TRIANGLES)
def test_hard_triangles(device, name):
    torch.manual_seed(0)
    for n in (16, 128, 200):
        m = TRIANGLES[name](1, n)
        exact = torch.linalg.solve_triangular(m.double(), torch.eye(n).double(), upper=False, unitriangular=True)
        assert relative_error(tegula.unit_tri_inv(m.to(device)).cpu(), exact) <= 2e-5


@pytest.mark.slow
def test_more_large_matrices_than_the_scratch_memory_holds(device):
    m = mild(Draw("bf16"), 1400, 132, 132)
    exact = torch.linalg.solve_triangular(m.double(), torch.eye(132).double(), upper=False, unitriangular=True)
    assert_accurate(tegula.unit_tri_inv(m.to(device)).cpu(), exact, 132)
