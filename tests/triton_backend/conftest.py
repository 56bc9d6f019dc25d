import pytest
import torch

import tegula


@pytest.fixture(autouse=True)
def _on_the_cpu():
    """On a machine with a GPU too. No kernel may stray from its tensors."""
    torch.manual_seed(0)
    with tegula.triton.use_cpu(), tegula.triton.checked():
        yield
