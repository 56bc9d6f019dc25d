"""Activations: the operators, gated or not, and the plain forms of those that other operators fuse."""

from torch import Tensor
from torch.nn import functional as F

from tegula._autograd import Backward, if_fp32
from tegula._cuda import CudaKernel
from tegula._operator import native


def activate(x: Tensor, activation: str | None) -> Tensor:
    """Applies an activation whose name the operator has already checked."""
    if activation is None:
        return x
    if activation == "relu":
        return F.relu(x)
    if activation in ("silu", "swish"):
        return F.silu(x)
    return F.gelu(x, approximate={"gelu": "none", "gelu_tanh": "tanh"}[activation])


@native("swiglu", backward=Backward("swiglu_backward", ("x", "up"), uncopied=if_fp32("x", "up")), cuda=CudaKernel())
def swiglu(x: Tensor, up: Tensor | None = None, *, dim: int = -1) -> Tensor:
    """Returns silu(x) * up. Without up, the first half of x along dim gates the second."""
    if up is None:
        x, up = x.tensor_split(2, dim)
    return (F.silu(x.float()) * up.float()).to(x.dtype)


def _gelu(x: Tensor, approximate: str) -> Tensor:
    x = x.float()
    # PyTorch's 1 + erf cancels below zero.
    return F.gelu(x, approximate="tanh") if approximate == "tanh" else x / 2 * (x * -(0.5**0.5)).erfc()


@native("geglu")
def geglu(x: Tensor, up: Tensor | None = None, *, dim: int = -1, approximate: str = "none") -> Tensor:
    """Returns gelu(x) * up. Without up, the first half of x along dim gates the second.

    approximate is "none" or "tanh".
    """
    if up is None:
        x, up = x.tensor_split(2, dim)
    return (_gelu(x, approximate) * up.float()).to(x.dtype)


@native("silu")
def silu(x: Tensor) -> Tensor:
    """Returns x * sigmoid(x)."""
    return F.silu(x)


@native("gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """Returns x times the normal distribution function of x, or with approximate="tanh" the usual approximation."""
    return _gelu(x, approximate).to(x.dtype)
