"""The instances of the Ascend chips: the search spaces that a filter picks from, and those of a default build."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from instance import BYTES, KIB, Extent, Instance, Operand, Operands

A2A3, A5 = "2201", "3510"
ARCHITECTURES = {"ascend910b": A2A3, "ascend910_93": A2A3, "ascend950": A5}
_L0C_BYTES = {A2A3: 128 * KIB, A5: 256 * KIB}


@dataclass(frozen=True)
class AscendInstance(Instance):
    l0_depth: int
    swizzle: tuple[int, int]
    """How many tiles thick a band is, and whether bands go down."""

    def details(self) -> list[str]:
        return [str(self.block._replace(k=self.l0_depth)), "swizzle{}x{}".format(*self.swizzle)]

    @property
    def architecture(self) -> str:
        return A5 if self.family.startswith("ascend950") else A2A3

    @property
    def slicing(self) -> str:
        return {"grouped_matmul_slice_m": "m", "grouped_matmul": "k"}.get(self.family, "none")

    @property
    def repacks(self) -> tuple[bool, bool] | None:
        """Whether it does so to a and to b, in the families that ask."""
        if not self.family.startswith("optimized"):
            return None
        return self.family.endswith(("_a_only", "_ab")), self.family.endswith(("_b_only", "_ab"))


@dataclass(frozen=True)
class Space:
    """Each range includes its end."""

    family: str
    dtype: str
    layouts: tuple[str, str]
    m: tuple[int, int] = (128, 256)
    n: tuple[int, int] = (128, 256)
    k: tuple[int, int] = (128, 256)
    l0_depth: tuple[int, int] = (32, 64)
    step: int = 16
    l0a_buffers: int = 2
    swizzle: tuple[int, int] = (3, 0)

    def instance(self, m: int, n: int, k: int, l0_depth: int) -> AscendInstance:
        c = Operand("fp16" if self.dtype == "int8" else self.dtype, "RowMajor")
        operands = Operands(Operand(self.dtype, self.layouts[0]), Operand(self.dtype, self.layouts[1]), c)
        return AscendInstance(self.family, operands, Extent(m, n, k), l0_depth, self.swizzle)

    def general(self, dtype: str, m: int, n: int, k: int, l0_depth: int) -> AscendInstance:
        """It takes both layouts, and gives any float type."""
        operands = Operands(Operand(dtype, "AnyLayout"), Operand(dtype, "AnyLayout"), Operand("float", "RowMajor"))
        return AscendInstance(self.family, operands, Extent(m, n, k), l0_depth, self.swizzle)

    def instances(self, l0c_bytes: int) -> Iterator[AscendInstance]:
        size = BYTES[self.dtype]
        ranges = (range(first, last + 1, self.step) for first, last in (self.m, self.n, self.k, self.l0_depth))
        for m, n, k, l0_depth in product(*ranges):
            # L1 and L0B are double buffers.
            fits_l1 = 2 * (m + n) * k * size <= 512 * KIB
            fits_l0 = max(self.l0a_buffers * m, 2 * n) * l0_depth * size <= 64 * KIB and m * n * 4 <= l0c_bytes
            if l0_depth <= k and fits_l1 and fits_l0:
                yield self.instance(m, n, k, l0_depth)


_ROWS = ("RowMajor", "RowMajor")
_BASIC = Space("basic_matmul", "fp16", _ROWS, m=(32, 128))
_GROUPED = [
    Space(family, "fp16", ("ColumnMajor", "RowMajor"), l0a_buffers=4, swizzle=(3, 1))
    for family in ("grouped_matmul_slice_m", "grouped_matmul")
]
_OPTIMIZED = [
    Space(f"optimized_matmul_{packing}", "fp16", _ROWS, m=(32, 256))
    for packing in ("without_padding", "padding_a_only", "padding_b_only", "padding_ab")
]
_QUANT = Space(
    "quant_matmul",
    "int8",
    ("ColumnMajor", "ColumnMajor"),
    n=(128, 512),
    k=(128, 512),
    l0_depth=(32, 128),
    step=32,
    l0a_buffers=4,
    swizzle=(3, 1),
)
_BASIC_950 = Space("ascend950_basic_matmul", "fp32", _ROWS, swizzle=(3, 1))
_SPACES = {A2A3: [_BASIC, *_GROUPED, *_OPTIMIZED, _QUANT], A5: [_BASIC_950]}

# m, n, and the depths in L1 and L0: the largest that the buffers hold, and one for small matrices.
_LARGE = {"fp16": (128, 256, 256, 64), "bf16": (128, 256, 256, 64), "fp32": (128, 256, 128, 32)}
_LARGE_950 = {"fp16": (256, 256, 256, 64), "bf16": (256, 256, 256, 64), "fp32": (256, 256, 128, 32)}
_SMALL = (64, 64, 128, 32)


def instances(chip: str) -> list[AscendInstance]:
    """The search spaces."""
    architecture = ARCHITECTURES[chip]
    return [instance for space in _SPACES[architecture] for instance in space.instances(_L0C_BYTES[architecture])]


def general_instances(chip: str) -> list[AscendInstance]:
    """What the operators need, and so what survives any filter."""
    is_a5 = ARCHITECTURES[chip] == A5
    basic, large = (_BASIC_950, _LARGE_950) if is_a5 else (_BASIC, _LARGE)
    found = [basic.general(dtype, *tile) for dtype in large for tile in (large[dtype], _SMALL)]
    if not is_a5:
        found += [space.general(dtype, *tile) for space in _GROUPED for dtype, tile in large.items()]
        found.append(_QUANT.general("int8", 128, 256, 512, 128))
    return found


def default_instances(chip: str) -> list[AscendInstance]:
    """With the general ones, these give a build with no filter some of every family."""
    return [space.instance(*_LARGE["fp16"]) for space in _OPTIMIZED if ARCHITECTURES[chip] == A2A3]
