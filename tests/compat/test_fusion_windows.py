"""The pooling kernels against PyTorch's, for any combination of sizes."""

import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from tegula.testing import checks
from tegula.testing.inputs import Draw
from tegula.testing.record import load_records


def sizes(rank, least, most):
    return st.lists(st.integers(least, most), min_size=rank, max_size=rank)


def check(name, **arguments):
    checks.check_values(load_records()[name], arguments)


planes = st.integers(8, 35)


@given(planes, sizes(2, 2, 40), sizes(2, 1, 7), sizes(2, 1, 5), sizes(2, 0, 3), st.booleans(), st.booleans())
def test_average_pooling(channels, extent, kernel, stride, padding, ceil_mode, count_include_pad):
    padding = [min(pad, width // 2) for pad, width in zip(padding, kernel, strict=True)]
    assume(all(size + 2 * pad >= width for size, pad, width in zip(extent, padding, kernel, strict=True)))
    options = dict(stride=stride, padding=padding, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    check("avg_pool2d", x=Draw().normal(1, channels, *extent), kernel_size=kernel, **options)


@given(planes, sizes(3, 2, 14), sizes(3, 1, 25), st.booleans())
def test_trilinear_resampling(channels, extent, output_size, align_corners):
    x = Draw().normal(1, channels, *extent)
    check("upsample_trilinear3d", x=x, output_size=output_size, align_corners=align_corners)


@given(st.integers(2, 19), sizes(3, 2, 14), sizes(3, 1, 4), sizes(3, 1, 3), sizes(3, 0, 5), sizes(3, 1, 3))
def test_depthwise_convolution(channels, extent, kernel, stride, padding, dilation):
    assume(all(torch.tensor(extent) + 2 * torch.tensor(padding) > (torch.tensor(kernel) - 1) * torch.tensor(dilation)))
    draw = Draw()
    filters = dict(weight=draw.normal(channels, 1, *kernel), bias=draw.normal(channels))
    x = draw.normal(4, channels, *extent)
    check("depthwise_conv3d", x=x, **filters, stride=stride, padding=padding, dilation=dilation)
