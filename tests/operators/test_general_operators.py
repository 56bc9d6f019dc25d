"""What the records of the general operators leave out."""

import pytest
import torch

from tegula.compat.pto_kernels import pto_csr_gather
from tegula.testing.inputs import Draw

pytestmark = pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")


def test_gather_has_gradients_on_the_meta_device():
    values, x = (torch.empty(length, device="meta", requires_grad=True) for length in (3, 5))
    out = pto_csr_gather(values, torch.empty(3, dtype=torch.int32, device="meta"), x)
    assert [each.shape for each in torch.autograd.grad(out.sum(), (values, x))] == [(3,), (5,)]


def test_gather_under_vmap():
    draw, indices = Draw(), torch.tensor([[4, 0, 0], [1, 3, 2]])
    values, x = draw.normal(2, 3), draw.normal(2, 5)
    assert torch.equal(torch.vmap(pto_csr_gather)(values, indices, x), values * x.gather(1, indices))
