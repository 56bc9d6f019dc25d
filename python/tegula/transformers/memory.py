"""Makes freed weights leave the process. Dropping the tensors is not enough."""

import ctypes
import itertools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tegula.transformers.replacement import TENSOR_TYPES


def mapped_files() -> list[range]:
    """The addresses of each private mapping of a file."""
    try:
        rows = [line.split() for line in Path("/proc/self/maps").read_bytes().splitlines()]
    except OSError:
        return []
    spans = [span.split(b"-") for span, access, _, _, inode, *_ in rows if access.endswith(b"p") and inode != b"0"]
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def copy_out_of_files(model: nn.Module, leaving: Collection[Tensor]) -> None:
    """A checkpoint is mapped whole, and stays resident while one tensor lies in it. This moves those that remain."""
    addresses = {weight.data_ptr() for weight in leaving}
    files = [span for span in mapped_files() if any(address in span for address in addresses)]
    copies: dict[Any, Tensor] = {}
    for tensor in itertools.chain(model.parameters(), model.buffers()) if files else ():
        if type(tensor) in TENSOR_TYPES and tensor.is_cpu and tensor.layout is torch.strided:
            address = tensor.data_ptr()
            if address not in addresses and any(address in span for span in files):
                # Two parameters that are tied by their memory stay so.
                key = (address, tensor.shape, tensor.stride(), tensor.dtype)
                with torch.inference_mode(tensor.is_inference()):
                    if key not in copies:
                        copies[key] = tensor.detach().clone()
                    tensor.data = copies[key]


def trim_heap() -> None:
    """glibc keeps freed blocks of up to 32 MiB for itself."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
