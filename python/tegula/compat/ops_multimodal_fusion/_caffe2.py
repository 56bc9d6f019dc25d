"""The operators that upstream takes from Caffe2."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tegula._fakes import unknown_size
from tegula._operator import has_values, native, refuse
from tegula._value_checks import check_between, check_values


def _fake_scalar(x: Tensor, *_: object) -> Tensor:
    return x.new_empty((), dtype=torch.float32)


@native("c2_accuracy", fake=_fake_scalar)
def _accuracy(predictions: Tensor, labels: Tensor, top_k: int = 1) -> Tensor:
    check_between("c2_accuracy", "labels", labels, 0, predictions.shape[1] - 1)
    own = predictions.gather(1, labels.long()[:, None])
    is_earlier = torch.arange(predictions.shape[1], device=labels.device) < labels[:, None]
    ranks = torch.where(is_earlier, predictions >= own, predictions > own).sum(1)
    return ((ranks < top_k) & ~own[:, 0].isnan()).float().mean()


def c2_accuracy(predictions: Tensor, labels: Tensor, top_k: int = 1) -> Tensor:
    """Returns the share of the rows of predictions [N, D] whose label ranks within top_k, as an fp32 scalar.

    Of equal scores the lower column ranks first. A label whose score is NaN counts as missed.
    """
    # A count has no gradient, so nothing need be recorded.
    with torch.no_grad():
        return _accuracy(predictions, labels, top_k)


@native("c2_affine_channel")
def c2_affine_channel(X: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """Returns X * scale[c] + bias[c], for X [N, C, ...]."""
    shape = [len(scale), *[1] * (X.dim() - 2)]
    return torch.addcmul(bias.float().view(shape), X.float(), scale.float().view(shape)).to(X.dtype).contiguous()


@native("c2_batch_moments")
def c2_batch_moments(X: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the mean of each channel of X [N, C, ...], and its mean of squares, which is not the variance."""
    others = [0, *range(2, X.dim())]
    return X.float().mean(others).to(X.dtype), X.float().square().mean(others).to(X.dtype)


def c2_batch_permutation(X: Tensor, indices: Tensor) -> Tensor:
    """Returns X[indices], for indices [N] in [0, N), which may repeat."""
    if X.dim() == 0 or indices.shape != X.shape[:1]:
        refuse("c2_batch_permutation", "indices", f"one for each row of X {list(X.shape)}", list(indices.shape))
    if type(indices) is Tensor:
        check_between("c2_batch_permutation", "indices", indices, 0, len(X) - 1)
    return X.index_select(0, indices)


def _fake_masked(data: Tensor, _mask: Tensor) -> tuple[Tensor, Tensor]:
    kept = unknown_size(data)
    return data.new_empty(kept, *data.shape[1:]), data.new_empty(kept, dtype=torch.int64)


@native("c2_boolean_mask", fake=_fake_masked)
def c2_boolean_mask(data: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the rows of data [N, ...] where the bool mask [N] is true, and their int64 positions."""
    positions = mask.nonzero()[:, 0]
    return data.index_select(0, positions), positions


@native("boolean_unmask", fake=lambda values, masks, _: values.new_empty(masks.shape[1]))
def boolean_unmask(values: Tensor, masks: Tensor, counts: Tensor) -> Tensor:
    """`c2_boolean_unmask` for stacked masks [K, N], and their values end to end, of which mask k has counts[k]."""
    owners = (masks.cumsum(0) == 0).sum(0)
    if has_values(masks):
        *consumed, uncovered = owners.bincount(minlength=len(masks) + 1).tolist()
        if uncovered:
            refuse("boolean_unmask", "masks", "true somewhere for each position", f"none for {int(owners.argmax())}")
        if counts.tolist() != consumed:
            requirement = f"the number of values that each mask consumes, {consumed}"
            refuse("boolean_unmask", "counts", requirement, counts.tolist())
    else:
        shares = (owners == torch.arange(len(masks), device=masks.device)[:, None]).sum(1)
        check_values(
            "boolean_unmask", "counts", "the number of values that each mask consumes", counts, counts == shares
        )
    if len(values) != len(owners):
        refuse("boolean_unmask", "values", f"one for each of {len(owners)} positions", len(values))
    return values[owners.argsort(stable=True).argsort()]


def c2_boolean_unmask(inputs: Sequence[Tensor]) -> Tensor:
    """Merges [mask0, values0, mask1, values1, ...]: each position takes the next value of the first mask true there.

    Every position must be covered, and every value used.
    """
    masks, values = list(inputs[0::2]), list(inputs[1::2])
    if not masks or len(masks) != len(values):
        refuse("c2_boolean_unmask", "inputs", "one or more pairs of a mask and its values", f"{len(inputs)} tensors")
    for mask, own in zip(masks, values, strict=True):
        if mask.dtype != torch.bool or mask.dim() != 1 or mask.shape != masks[0].shape:
            refuse("c2_boolean_unmask", "masks", "bool vectors of one length", f"{mask.dtype} {list(mask.shape)}")
        if own.dim() != 1 or own.dtype != values[0].dtype:
            refuse("c2_boolean_unmask", "values", "vectors of one type", f"{own.dtype} {list(own.shape)}")
    counts = torch.tensor([own.shape[0] for own in values], device=masks[0].device)
    return boolean_unmask(torch.cat(values), torch.stack(masks), counts)


def c2_bucketize(x: Tensor, boundaries: Sequence[float]) -> Tensor:
    """Returns how many of the sorted boundaries lie below each element, as int32. Floats compare in x's type."""
    if not all(low <= high for low, high in itertools.pairwise([-torch.inf, *boundaries])):
        refuse("c2_bucketize", "boundaries", "sorted, and free of NaN", list(boundaries))
    if x.is_floating_point() or x.is_complex() or x.dtype == torch.bool:
        edges = torch.tensor(boundaries, dtype=torch.float64).to(x.device, x.dtype)
        return torch.bucketize(x.contiguous(), edges, out_int32=True)
    # A boundary that the type cannot hold would wrap round, and spoil the order.
    limits = torch.iinfo(x.dtype)
    held = [math.floor(edge) for edge in boundaries if limits.min <= edge <= limits.max]
    below_all = sum(edge < limits.min for edge in boundaries)
    return torch.bucketize(x.contiguous(), x.new_tensor(held), out_int32=True) + below_all


@native("c2_lars", fake=_fake_scalar)
def c2_lars(
    X: Tensor, dX: Tensor, wd: Tensor, trust: Tensor, lr_max: Tensor, offset: float = 0.5, lr_min: float = 0.02
) -> Tensor:
    """Returns LARS's learning rate, max(min(v, lr_max), lr_min), as an fp32 scalar.

    v is trust / (|dX| / |X| + wd + offset), or 1 if X is zero. wd, trust and lr_max have one element each.
    """
    size, step = (each.float().square().sum() for each in (X, dX))
    wd, trust, lr_max = (each.float().reshape(()) for each in (wd, trust, lr_max))
    # The root of 0 has no finite gradient.
    ratio = (step.where(step != 0, 1) / size.where(size != 0, 1)).sqrt().where(step != 0, 0)
    return (trust / (ratio + wd + offset)).where(size != 0, 1).minimum(lr_max).clamp_min(lr_min)
