"""The search space of a CPU, and how an instruction set's registers and caches prune it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from instance import BYTES, KIB, Extent, Instance, Operand, Operands


class InstructionSet(NamedTuple):
    registers: int
    lanes: int
    has_bf16_pairs: bool = False

    @property
    def panel_width(self) -> int:
        """As kPanelWidth in src/gemm/panel.h."""
        return self.registers // 8 * self.lanes


INSTRUCTION_SETS = {
    "baseline": InstructionSet(16, 4),
    "avx2": InstructionSet(16, 8),
    "avx512": InstructionSet(32, 16),
    "avx512_bf16": InstructionSet(32, 16, has_bf16_pairs=True),
    "neon": InstructionSet(32, 4),
}
# A packed block takes half of the second-level cache, and CPUs have from 256 KiB to 2 MiB of that.
_PACKED_BYTES = (128 * KIB, 1024 * KIB)
_MOST_SUM_BYTES = 1280 * KIB


class Tile(NamedTuple):
    rows: int
    cols: int


@dataclass(frozen=True)
class CpuInstance(Instance):
    tile: Tile
    is_transposed: bool

    def details(self) -> list[str]:
        return [f"{self.tile.rows}x{self.tile.cols}", *["transposed"] * self.is_transposed]


def grid(m: Sequence[int], n: Sequence[int], k: Sequence[int]) -> list[Extent]:
    return [Extent(*sizes) for sizes in product(m, n, k)]


def operands(dtypes: Sequence[str], a_layouts: Sequence[str], b_layouts: Sequence[str]) -> list[Operands]:
    return [
        Operands(Operand(dtype, a), Operand(dtype, b), Operand(dtype, "RowMajor"))
        for dtype, a, b in product(dtypes, a_layouts, b_layouts)
    ]


_FLOATS = ("fp32", "bf16", "fp16")
_STRIDED = ("RowMajor", "ColumnMajor")
_ANY = Operands(*[Operand("float", "AnyLayout")] * 3)
_UNPACKED = operands(_FLOATS, _STRIDED, _STRIDED)
_ALL = [*operands(_FLOATS, _STRIDED, (*_STRIDED, "Packed")), _ANY]
_INTEGERS = [
    Operands(Operand("int8", a), Operand("int8", b), _ANY.c)
    for a, b in [*product(_STRIDED, _STRIDED), ("AnyLayout", "AnyLayout")]
]
_INTEGER_DOTS = [Operands(Operand("int8", "AnyLayout"), Operand("int8", "ColumnMajor"), _ANY.c)]
_QUANTISED = [Operands(_ANY.a, Operand(codes, "Packed"), _ANY.c) for codes in ("int8", "int4")]
# A gradient multiplies by the transpose.
_QUANTISED_EITHER_WAY = [*_QUANTISED, *(each._replace(b=each.b._replace(layout="AnyLayout")) for each in _QUANTISED)]
_DEPTHS = (256, 512, 1024, 2048)
_BLOCKS = grid([576], [256], _DEPTHS)
_MORE_BLOCKS = grid([576], [256, 128, 512], _DEPTHS) + grid([1152], [256], _DEPTHS)


@dataclass(frozen=True)
class Blocked:
    """A family on the blocked loops. Their block sizes are run-time values, so an instance is only a row of a table."""

    family: str
    operands: Sequence[Operands]
    blocks: Sequence[Extent]
    in_place: str = ""
    """Which of a and b are never packed."""
    orientations: Sequence[bool] = (True, False)
    tries_narrow_tiles: bool = False

    def instances(self, isa: InstructionSet) -> Iterator[CpuInstance]:
        for is_transposed, each in product(self.orientations, self.operands):
            # Packed panels have the widest tile's width, and lie along n.
            may_be_packed = each.b.layout in ("Packed", "AnyLayout")
            if (is_transposed and each.b.layout == "Packed") or not self._can_read(each, is_transposed, isa):
                continue
            tiles = register_tiles(isa)[: 2 if self.tries_narrow_tiles and not may_be_packed else 1]
            for tile, block in product(tiles, self.blocks):
                if _fits_the_cache(block, each, isa) and (tile == tiles[0] or block in _BLOCKS):
                    yield CpuInstance(self.family, each, block, tile, is_transposed)

    def _can_read(self, each: Operands, is_transposed: bool, isa: InstructionSet) -> bool:
        """The micro-kernel loads vectors of one operand along c, and broadcasts 32-bit words of the other."""
        for role in self.in_place:
            dtype, layout = each.a if role == "a" else each.b
            is_dense_along_k = layout == ("RowMajor" if role == "a" else "ColumnMajor")
            if (role == "b") != is_transposed:
                can_read = dtype == "fp32" and not is_dense_along_k
            else:
                can_read = dtype == "fp32" or (dtype == "bf16" and isa.has_bf16_pairs and is_dense_along_k)
            if not can_read:
                return False
        return True


@dataclass(frozen=True)
class Fixed:
    """A family whose code settles its block and its tile."""

    family: str
    operands: Sequence[Operands]
    block: Extent
    tile: Tile | None = None
    """By default the widest that the registers hold."""
    is_transposed: bool = False

    def instances(self, isa: InstructionSet) -> Iterator[CpuInstance]:
        for each in self.operands:
            yield CpuInstance(self.family, each, self.block, self.tile or register_tiles(isa)[0], self.is_transposed)


def register_tiles(isa: InstructionSet) -> list[Tile]:
    """For each width, the tallest that leaves registers for a row of b and a word of a. The widest comes first."""
    tiles = []
    for vectors in range(isa.panel_width // isa.lanes, 0, -1):
        rows = max(rows for rows in (4, 6, 8) if (rows + 1) * vectors + 1 <= isa.registers)
        # With fewer sums, the latency of a multiply-add shows.
        if rows * vectors >= 12:
            tiles.append(Tile(rows, vectors * isa.lanes))
    return tiles


def _fits_the_cache(block: Extent, each: Operands, isa: InstructionSet) -> bool:
    """Half types are widened as they are packed, unless the CPU multiplies them."""
    keeps_type = each.a.dtype == "int8" or (each.b.dtype == "bf16" and isa.has_bf16_pairs)
    packed_bytes = block.n * block.k * (BYTES[each.b.dtype] if keeps_type else 4)
    return _PACKED_BYTES[0] <= packed_bytes <= _PACKED_BYTES[1] and block.m * block.n * 4 <= _MOST_SUM_BYTES


def spaces(isa: InstructionSet) -> list[Blocked | Fixed]:
    """Untuned, the first family that suits a problem is taken."""

    def streaming(a_layouts: Sequence[str], b_layouts: Sequence[str]) -> list[Operands]:
        return [*operands(_FLOATS, a_layouts, b_layouts), _ANY]

    dots, dot_tile = Extent(16, 256, 16384), Tile(4 if isa.registers == 32 else 3, 4)
    axpy, axpy_tile = Extent(16, 4096, 16384), Tile(1, isa.lanes)
    return [
        Fixed("few_rows_dot", streaming(_STRIDED, ["ColumnMajor"]), dots, dot_tile),
        Fixed("few_rows_dot", streaming(["RowMajor"], _STRIDED), dots, dot_tile, is_transposed=True),
        Fixed("small_matmul", streaming(_STRIDED, _STRIDED), Extent(128, 128, 128)),
        Fixed("few_rows_axpy", streaming(_STRIDED, ["RowMajor"]), axpy, axpy_tile),
        Fixed("few_rows_axpy", streaming(["ColumnMajor"], _STRIDED), axpy, axpy_tile, is_transposed=True),
        Blocked("splitk_matmul", _ALL, _BLOCKS),
        Blocked("optimized_matmul_without_padding", _UNPACKED, _BLOCKS, in_place="ab"),
        Blocked("optimized_matmul_padding_a_only", _UNPACKED, _BLOCKS, in_place="b"),
        Blocked("optimized_matmul_padding_b_only", _UNPACKED, _BLOCKS, in_place="a"),
        Blocked("optimized_matmul_padding_ab", _UNPACKED, _BLOCKS),
        Blocked("basic_matmul", _ALL, _MORE_BLOCKS, tries_narrow_tiles=True),
        Blocked("grouped_matmul_slice_m", _ALL, _BLOCKS),
        Blocked("grouped_matmul", [*_UNPACKED, _ANY], _BLOCKS),
        Fixed("few_rows_quant_matmul", _INTEGER_DOTS, Extent(32, 1024, 131072), Tile(isa.registers // 8, 4)),
        Blocked("quant_matmul", _INTEGERS, grid([576], [256, 128, 512], (*_DEPTHS, 4096))),
        Fixed(
            "few_rows_weight_only",
            _QUANTISED,
            Extent(96, 1024, 16384),
            Tile(min(12, isa.registers * isa.lanes * 3 // 64), 32 if isa.lanes == 16 else 16),
        ),
        Blocked("weight_only_matmul", _QUANTISED_EITHER_WAY, _MORE_BLOCKS, orientations=[False]),
    ]


def instances(isa: InstructionSet) -> list[CpuInstance]:
    return [instance for space in spaces(isa) for instance in space.instances(isa)]


def general_instance(isa: InstructionSet) -> CpuInstance:
    """It computes every problem, so no filter removes it."""
    anything = Operand("any", "AnyLayout")
    return CpuInstance(
        "general_matmul", Operands(anything, anything, _ANY.c), _BLOCKS[1], register_tiles(isa)[0], False
    )
