"""How far a result may lie from the exact one.

Every operator computes in fp32 and rounds once to the result's type. So each element must be the rounding of some
number within fp32's error of the float64 reference, which leaves a half-precision result no slack at all. An operator
that rounds the operand of a second product says so, and its record bounds what that costs: `midway`.
"""

import math

import torch
from torch import Tensor

_FP32 = torch.finfo(torch.float32)
_ROUNDOFF = _FP32.eps / 2
# A few products, and a function or two such as exp that are good to a few units in the last place.
_ROUNDINGS_PER_TERM = 16
# Kernels flush denormals, and a later factor may magnify what was lost. This is LAPACK's "small number".
_UNDERFLOW = _FP32.tiny / _FP32.eps


def fp32_error(exact: Tensor, terms: int, cancelled: Tensor | float = 0.0) -> Tensor:
    """The error allowed to an fp32 evaluation in which each element is a sum of this many terms.

    Summing n terms in order errs by 0.3 sqrt(n) roundoffs of a typical sum (one standard deviation), however small
    cancellation has made the element itself. 2 sqrt(n) is then seven deviations. Without a sum, the error is relative.
    Where the maths makes whole results far smaller than their terms, `cancelled` is the size of those terms.
    """
    size = exact.abs().nan_to_num(0.0, posinf=0.0)
    if terms:
        size = size + size.square().sum().div(size.count_nonzero().clamp_min(1)).sqrt()
    return (_ROUNDINGS_PER_TERM + 2 * math.sqrt(terms)) * _ROUNDOFF * (size + cancelled) + _UNDERFLOW


def assert_accurate(
    got: Tensor,
    exact: Tensor,
    terms: int = 0,
    name: str = "result",
    cancelled: Tensor | float = 0.0,
    midway: Tensor | float = 0.0,
) -> None:
    """Floats must be as the module describes, with NaN where the reference has it. Other types must be equal."""
    if got.shape != exact.shape:
        raise AssertionError(f"{name} has shape {list(got.shape)}, expected {list(exact.shape)}")
    got, exact = got.detach(), exact.detach()
    lowest = highest = exact
    if got.is_floating_point():
        error = fp32_error(exact.double(), terms, cancelled) + midway
        lowest, highest = (exact - error).to(got.dtype), (exact + error).to(got.dtype)
    wrong = ~((lowest <= got) & (got <= highest) | got.isnan() & exact.isnan())
    if wrong.any():
        distance = (got.double() - exact).abs().nan_to_num(math.inf).masked_fill(~wrong, -1)
        worst = tuple(int(index) for index in torch.unravel_index(distance.argmax(), got.shape))
        raise AssertionError(
            f"{name} is wrong in {int(wrong.sum())} of {wrong.numel()} elements: at {list(worst)} it is "
            f"{got[worst].item():.9g}, expected {lowest[worst].item():.9g} to {highest[worst].item():.9g}"
        )


def _bytes_of(x: Tensor) -> Tensor:
    return x.detach().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def same_bits(a: Tensor, b: Tensor) -> bool:
    """Unlike `torch.equal`, this takes NaN for equal to itself, and tells 0 from -0."""
    return a.dtype == b.dtype and a.shape == b.shape and torch.equal(_bytes_of(a), _bytes_of(b))
