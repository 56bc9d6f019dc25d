import pytest
import torch


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """For sources that several tests share."""
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
