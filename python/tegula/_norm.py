"""Normalisations over the last dimension."""

from torch import Tensor
from torch.nn import functional as F

from tegula._autograd import Backward, if_fp32
from tegula._cuda import CudaKernel
from tegula._operator import native


def _normalised(x: Tensor, weight: Tensor | None, eps: float, weight_offset: float) -> Tensor:
    x = x.float()
    x = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    return x if weight is None else x * (weight.float() + weight_offset)


@native("rms_norm", backward=Backward("rms_norm_backward", ("x", "weight"), uncopied=if_fp32("x")), cuda=CudaKernel())
def rms_norm(x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6, weight_offset: float = 0.0) -> Tensor:
    """Returns x / sqrt(mean(x^2) + eps) * (weight_offset + weight), for x [..., D] and weight [D].

    Without a weight nothing is scaled, and weight_offset must be 0.
    """
    return _normalised(x, weight, eps, weight_offset).to(x.dtype)


@native(
    "rms_norm_gated",
    backward=Backward("rms_norm_gated_backward", ("x", "gate", "weight"), uncopied=if_fp32("x")),
    cuda=CudaKernel(),
)
def rms_norm_gated(
    x: Tensor, gate: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6, activation: str = "silu"
) -> Tensor:
    """Returns rms_norm(x, weight) * activation(gate), rounded once. gate is shaped like x.

    activation is "silu" or "sigmoid".
    """
    gating = gate.float().sigmoid() if activation == "sigmoid" else F.silu(gate.float())
    return (_normalised(x, weight, eps, 0.0) * gating).to(x.dtype)
