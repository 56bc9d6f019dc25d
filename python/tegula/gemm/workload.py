"""A product with data: filled operands, the bounds of a right result, and a b that is out of cache if need be."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from tegula._packed_weight import _to_panels, pack_weight
from tegula.gemm import machine
from tegula.gemm.manifest import Instance, NativeProduct
from tegula.gemm.product import INT4_GROUP_SIZE, Operand, Product
from tegula.testing.accuracy import fp32_error

TORCH_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# Caches do not evict strictly the oldest line, so the copies of b must be well beyond their size.
_CACHES_TO_FILL = 3
_MOST_RING_BYTES = 1 << 30
_MOST_COPIES = 1 << 16
_PAGE = 4096
_TYPICAL_CODE = 128 / math.sqrt(3)
# The float64 reference takes this many elements of b and c at a time.
_REFERENCE_ELEMENTS = 1 << 22


def _shapes(product: Product) -> list[tuple[int, int, int]]:
    """Of a, b and c. Groups share the matrices that are cut."""
    m, n, k, items = product.m, product.n, product.k, product.items
    return [
        (items if product.slicing == "none" else 1, m, k),
        (1 if product.slicing == "k" else items, k, n),
        (1 if product.slicing == "m" else items, m, n),
    ]


def _ring_bytes() -> int:
    return min(_CACHES_TO_FILL * machine.cache_bytes(), _MOST_RING_BYTES)


def memory_needed(product: Product) -> int:
    """Roughly, in bytes. b is there as drawn and as stored, and c with its two bounds and a comparison."""
    a, b, c = map(math.prod, _shapes(product))
    return 12 * a + (8 if product.b.dtype in TORCH_TYPES else 20) * b + 16 * c + _ring_bytes()


def _empty(shape: tuple[int, int, int], operand: Operand) -> Tensor:
    count, rows, cols = shape
    # A weight is drawn as floats, and then quantised.
    is_quantised = operand.layout == "packed" and operand.dtype not in TORCH_TYPES
    dtype = torch.float32 if is_quantised else {**TORCH_TYPES, "int8": torch.int8}[str(operand.dtype)]
    if operand.layout == "row":
        return torch.empty(shape, dtype=dtype)
    return torch.empty(count, cols, rows, dtype=dtype).mT


def _in_memory_order(matrices: Tensor) -> Tensor:
    return (matrices if matrices.is_contiguous() else matrices.mT).view(-1)


class Workload:
    def __init__(self, product: Product, *, cold: bool) -> None:
        self.product = product
        self._random = torch.Generator().manual_seed(0)
        a_shape, b_shape, c_shape = _shapes(product)
        self.a, self.b = self._draw(a_shape, product.a), self._draw(b_shape, product.b)
        self.c = _empty(c_shape, product.c)
        self.ends = self._draw_ends()
        self.scales = [self._draw_scales(size) for size in (product.m, product.n) if product.a.dtype == "int8"]
        """Of the rows and of the columns."""
        stored = self._pack_b() if product.b.layout == "packed" else self.b
        self._lowest, self._highest = self._bounds()

        self._copies = self._ring_of(stored) if cold else [stored.data_ptr()]
        self._stored, self._turn = stored, 0
        self.native = NativeProduct.of(product)
        self.native.a_data, self.native.c_data = self.a.data_ptr(), self.c.data_ptr()
        self.native.b_stride = stored[0].numel()
        self.native.ends = None if self.ends is None else self.ends.data_ptr()
        if self.scales:
            self.native.row_scales, self.native.column_scales = (each.data_ptr() for each in self.scales)

    def time(self, instance: Instance, calls: int) -> float:
        """Seconds for each call. Each gets the copy of b that has gone longest unused."""
        first, self._turn = self._turn, self._turn + calls
        addresses = [self._copies[turn % len(self._copies)] for turn in range(first, self._turn)]
        return instance.run(self.native, addresses) / calls

    def check(self, instance: Instance) -> tuple[float, str | None]:
        """Runs the instance once. Returns the seconds that it took, and what is wrong with its result, if anything."""
        self.c.fill_(math.nan)
        return self.time(instance, 1), self.mistake()

    def mistake(self) -> str | None:
        """What is wrong with c, if anything."""
        if torch.equal(self.c.clamp(self._lowest, self._highest), self.c):
            return None
        wrong = ~((self._lowest <= self.c) & (self.c <= self._highest))
        first = tuple(int(index) for index in torch.unravel_index(wrong.byte().argmax(), wrong.shape))
        got, lowest, highest = (float(each[first]) for each in (self.c, self._lowest, self._highest))
        where = list(first if len(self.c) > 1 else first[1:])
        share = f"{int(wrong.sum())} of {wrong.numel()} elements are wrong"
        return f"{share}: at {where} it gives {got:.9g}, not {lowest:.9g} to {highest:.9g}"

    def _draw(self, shape: tuple[int, int, int], operand: Operand) -> Tensor:
        matrices = _empty(shape, operand)
        if matrices.is_floating_point():
            _in_memory_order(matrices).normal_(generator=self._random)
        else:
            _in_memory_order(matrices).random_(-128, 128, generator=self._random)
        return matrices

    def _draw_scales(self, count: int) -> Tensor:
        """They bring the codes to about the size of unit normals."""
        return torch.empty(count, dtype=torch.float32).uniform_(0.5, 1.5, generator=self._random) / _TYPICAL_CODE

    def _pack_b(self) -> Tensor:
        """Returns the panels. b becomes what they stand for."""
        if self.product.b.dtype in TORCH_TYPES:
            return _to_panels(self.b.mT)
        packed = pack_weight(self.b.mT, quantize=self.product.b.dtype, group_size=INT4_GROUP_SIZE)
        self.b = packed.unpack().mT
        return packed._data

    def _draw_ends(self) -> Tensor | None:
        """Ragged groups, which cover all of the dimension that is cut."""
        if self.product.slicing == "none":
            return None
        length = self.product.m if self.product.slicing == "m" else self.product.k
        ends = torch.randint(length + 1, (self.product.items,), generator=self._random).sort().values
        ends[-1] = length
        return ends

    def _parts(self) -> Iterator[tuple[Tensor, Tensor, tuple[int | slice, slice]]]:
        """Plain products, each with the place in c of its rows."""
        if self.ends is None:
            yield self.a, self.b, (slice(None), slice(None))
            return
        for item, group in enumerate(itertools.starmap(slice, itertools.pairwise([0, *self.ends.tolist()]))):
            if self.product.slicing == "m":
                yield self.a[0, group], self.b[item], (0, group)
            else:
                yield self.a[0, :, group], self.b[0, group], (item, slice(None))

    def _bounds(self) -> tuple[Tensor, Tensor]:
        lowest, highest = torch.empty_like(self.c), torch.empty_like(self.c)
        for a, b, place in self._parts():
            a, depth = a.double(), a.shape[-1]
            width = max(_REFERENCE_ELEMENTS // max(a[..., :1].numel(), b[..., 0].numel(), 1), 1)
            for start in range(0, self.product.n, width):
                cols = slice(start, start + width)
                exact = a @ b[..., cols].double()
                if self.scales:
                    exact = exact * self.scales[0][:, None] * self.scales[1][cols]
                # A few elements say little about the size of a typical sum, which for unit normals is known.
                # Integers are summed exactly.
                error = fp32_error(exact, 0 if self.scales else depth, cancelled=math.sqrt(depth))
                lowest[(*place, cols)], highest[(*place, cols)] = exact - error, exact + error
        return lowest, highest

    def _ring_of(self, stored: Tensor) -> list[int]:
        """The addresses of enough copies that each has left the caches by its next turn."""
        if stored.nbytes >= _ring_bytes():
            return [stored.data_ptr()]
        # With a gap after each copy, reading one does not prefetch the next.
        pitch = (stored.nbytes // _PAGE + 2) * _PAGE
        count = min(math.ceil(_ring_bytes() / stored.nbytes), _MOST_COPIES)
        self._ring = torch.empty(count, pitch, dtype=torch.uint8)
        self._ring[:, : stored.nbytes] = _in_memory_order(stored).view(torch.uint8)
        return [self._ring.data_ptr() + copy * pitch for copy in range(count)]
