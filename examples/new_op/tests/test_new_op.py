import new_op
import pytest
import torch
from new_op.record import RECORD

import tegula.cli


@pytest.mark.parametrize("flags", [[], ["--soc=ascend910b"], ["--soc=ascend950"]], ids=["cpu", "910b", "950"])
def test_the_kernels_match_the_record(flags):
    assert tegula.cli.main(["verify", "new_op", *flags]) == 0


def test_it_compiles_without_a_break():
    values = torch.randn(4, 33)
    compiled = torch.compile(new_op.new_op, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(values, 2.0), new_op.new_op(values, 2.0))


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
def test_its_gradient():
    values = torch.randn(4, 33, requires_grad=True)
    got = torch.autograd.grad(new_op.new_op(values).sum(), values)
    torch.testing.assert_close(got, torch.autograd.grad(RECORD.reference(values).sum(), values))
