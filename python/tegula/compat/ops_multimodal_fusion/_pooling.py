"""Pooling, resampling and depthwise convolution."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula import _npu
from tegula._operator import KERNEL_TYPES, native, refuse
from tegula._value_checks import check_values
from tegula.compat.ops_multimodal_fusion._arguments import Sizes, follows_autocast, listed, long_indices

# A vector holds one pixel of several planes, so fewer of them would leave most of it empty.
_FEWEST_PLANES = 8


def _suits_pytorch(x: Tensor, rank: int) -> bool:
    """Whether PyTorch is the faster: for a few planes, or with the channels last, where it is vectorised."""
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.dim() != rank + 2 or not x.is_cpu:
        return False
    if x.dtype not in KERNEL_TYPES or x.numel() == 0 or (not torch.compiler.is_compiling() and _npu.is_simulating()):
        return False
    return x.shape[0] * x.shape[1] < _FEWEST_PLANES or (x.shape[1] > 1 and x.movedim(1, -1).is_contiguous())


def _for_each_axis(sizes: Sequence[int], rank: int) -> list[int]:
    return list(sizes) * rank if len(sizes) == 1 else list(sizes)


def _plain_avg_pool2d(
    x: Tensor,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    means = F.avg_pool2d(x.float(), kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
    return means.to(x.dtype).contiguous()


def _plain_adaptive_avg_pool2d(x: Tensor, output_size: list[int]) -> Tensor:
    height, width = _for_each_axis(output_size, 2)
    return F.adaptive_avg_pool2d(x.float(), (height, width)).to(x.dtype).contiguous()


def _plain_trilinear(x: Tensor, output_size: list[int], align_corners: bool, *scales: float) -> Tensor:
    # In fp32 PyTorch loses digits of each place in the input, and not every device has doubles.
    wide = x.double() if x.is_cpu else x.float()
    given = [scale if scale > 0 else None for scale in scales]
    result: Tensor = torch.ops.aten.upsample_trilinear3d(wide, _for_each_axis(output_size, 3), align_corners, *given)
    return result.to(x.dtype).contiguous()


def _plain_depthwise(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: list[int], padding: list[int], dilation: list[int]
) -> Tensor:
    sums = F.conv3d(
        x.float(), weight.float(), None if bias is None else bias.float(), stride, padding, dilation, len(weight)
    )
    return sums.to(x.dtype).contiguous()


def _plain_fractional(
    x: Tensor, kernel_size: list[int], output_size: list[int], samples: Tensor
) -> tuple[Tensor, Tensor]:
    rank = samples.shape[-1]
    name = f"fractional_max_pool{rank}d"
    check_values(name, "random_samples", "in [0, 1]", samples, (samples >= 0) & (samples <= 1))
    sizes = (_for_each_axis(kernel_size, rank), _for_each_axis(output_size, rank))
    values, indices = getattr(torch.ops.aten, name)(
        x.float().contiguous(), *sizes, samples.detach().float().contiguous()
    )
    return values.to(x.dtype), indices


def _fake_fractional(x: Tensor, _kernel: list[int], output_size: list[int], samples: Tensor) -> tuple[Tensor, Tensor]:
    rank = int(samples.shape[-1])
    shape = (*x.shape[:-rank], *_for_each_axis(output_size, rank))
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


_avg_pool2d = native("avg_pool2d")(_plain_avg_pool2d)
_adaptive_avg_pool2d = native("adaptive_avg_pool2d")(_plain_adaptive_avg_pool2d)
_trilinear = native("upsample_trilinear3d")(_plain_trilinear)
_depthwise = native("depthwise_conv3d")(_plain_depthwise)
_fractional2d = native("fractional_max_pool2d", fake=_fake_fractional)(_plain_fractional)
_fractional3d = native("fractional_max_pool3d", fake=_fake_fractional)(_plain_fractional)


def avg_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Returns the mean of each window of x [N, C, H, W]. The stride is kernel_size unless it is given."""
    pool = F.avg_pool2d if _suits_pytorch(x, 2) else _avg_pool2d
    return pool(x, listed(kernel_size), listed(stride), listed(padding), ceil_mode, count_include_pad, divisor_override)


def adaptive_avg_pool2d(x: Tensor, output_size: Sizes) -> Tensor:
    """Returns the means of windows that cover x [N, C, H, W] evenly."""
    sizes = _for_each_axis(listed(output_size), 2)
    # One window for a whole plane is a plain mean, which waits for memory.
    if _suits_pytorch(x, 2) or (sizes == [1, 1] and isinstance(x, Tensor) and x.dtype in KERNEL_TYPES):
        means: Tensor = torch.ops.aten.adaptive_avg_pool2d(x, sizes)
        return means
    return _adaptive_avg_pool2d(x, sizes)


def max_unpool2d(
    x: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes = (), padding: Sizes = 0, output_size: Sizes = ()
) -> Tensor:
    """Returns zeros, with each element of x [N, C, H, W] at its index in the plane: max_pool2d's partial inverse."""
    return F.max_unpool2d(x, long_indices(indices), *_unpooling(2, kernel_size, stride, padding, output_size))


def max_unpool3d(
    x: Tensor, indices: Tensor, kernel_size: Sizes, stride: Sizes = (), padding: Sizes = 0, output_size: Sizes = ()
) -> Tensor:
    """The same as `max_unpool2d`, for x [N, C, D, H, W]."""
    return F.max_unpool3d(x, long_indices(indices), *_unpooling(3, kernel_size, stride, padding, output_size))


def _unpooling(rank: int, *options: Sizes) -> list[Any]:
    return [_for_each_axis(listed(sizes), rank) or None for sizes in options]


def fractional_max_pool2d(
    x: Tensor, kernel_size: Sizes, output_size: Sizes, random_samples: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the maxima of unevenly spaced windows of x [N, C, H, W], and their indices in the plane.

    random_samples [N, C, 2], in [0, 1], place the windows along W and along H.
    """
    return _fractional2d(x, listed(kernel_size), listed(output_size), random_samples)


def fractional_max_pool3d(
    x: Tensor, kernel_size: Sizes, output_size: Sizes, random_samples: Tensor
) -> tuple[Tensor, Tensor]:
    """The same as `fractional_max_pool2d` for x [N, C, D, H, W], with random_samples [N, C, 3] for D, H and W."""
    return _fractional3d(x, listed(kernel_size), listed(output_size), random_samples)


def _given_scale(name: str, scale: float) -> float | None:
    # With a smaller one, PyTorch's index of the source may overflow.
    if not (scale == -1 or 2**-31 <= scale < math.inf):
        refuse(name, "scale", "finite and at least 2^-31, or -1 to follow output_size", scale)
    return None if scale == -1 else scale


def upsample_nearest1d(x: Tensor, output_size: Sizes, scale: float = -1.0) -> Tensor:
    """Resamples x [N, C, L] by repeating elements. A scale of -1 stands for output_size / L."""
    result: Tensor = torch.ops.aten.upsample_nearest1d(
        x, listed(output_size), _given_scale("upsample_nearest1d", scale)
    )
    return result


def upsample_linear1d(x: Tensor, output_size: Sizes, align_corners: bool = False, scale: float = -1.0) -> Tensor:
    """Resamples x [N, C, L] by linear interpolation. A scale of -1 stands for output_size / L."""
    given = _given_scale("upsample_linear1d", scale)
    result: Tensor = torch.ops.aten.upsample_linear1d(x, listed(output_size), align_corners, given)
    return result


def upsample_trilinear3d(
    x: Tensor,
    output_size: Sizes,
    align_corners: bool = False,
    scales_d: float = -1.0,
    scales_h: float = -1.0,
    scales_w: float = -1.0,
) -> Tensor:
    """Resamples x [N, C, D, H, W] by linear interpolation along each axis. A scale of -1 follows output_size."""
    sizes = _for_each_axis(listed(output_size), 3)
    given = [_given_scale("upsample_trilinear3d", scale) for scale in (scales_d, scales_h, scales_w)]
    if _suits_pytorch(x, 3):
        result: Tensor = torch.ops.aten.upsample_trilinear3d(x, sizes, align_corners, *given)
        return result
    return _trilinear(x, sizes, align_corners, scales_d, scales_h, scales_w)


@follows_autocast
def depthwise_conv3d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0, dilation: Sizes = 1
) -> Tensor:
    """Convolves each channel of x [N, C, D, H, W] with filters of its own, weight [C * multiplier, 1, kD, kH, kW]."""
    options = (listed(stride), listed(padding), listed(dilation))
    if isinstance(x, Tensor) and isinstance(weight, Tensor) and x.dim() >= 4 and weight.dim() == 5:
        channels, filters = x.shape[-4], weight.shape[0]
        has_multiplier = 0 < channels < filters and filters % channels == 0
        # In fp16 PyTorch is tens of times slower, which outweighs any layout.
        if has_multiplier or (x.dtype != torch.float16 and _suits_pytorch(x, 3)):
            return F.conv3d(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype), *options, channels)
    return _depthwise(x, weight, bias, *options)
