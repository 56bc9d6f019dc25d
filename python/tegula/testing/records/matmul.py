"""Records of the matrix products."""

import math
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

import tegula
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import BackwardKernel, Benchmark, Invalid, Record, spoil

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda y: y,
    "relu": lambda y: y.clamp_min(0),
    "silu": lambda y: y * y.sigmoid(),
    "gelu": lambda y: y * torch.special.ndtr(y),
    "gelu_tanh": lambda y: y * (1 + (math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)).tanh()) / 2,
}

# (M, N, K): one row, a few and many, each with ragged register tiles, and some past a cache block along every axis.
SIZES = [
    (7, 50, 31),
    (1, 1, 1),
    (1, 333, 1025),
    (2, 17, 64),
    (3, 130, 257),
    (4, 1, 100),
    (5, 64, 1),
    (13, 97, 2051),
    (16, 64, 128),
    (33, 65, 3),
    (130, 257, 515),
    (531, 35, 40),
    (40, 2100, 18),
    (0, 4, 4),
    (3, 0, 4),
    (3, 5, 0),
]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None) -> Tensor:
    product = x @ weight.T
    return ACTIVATIONS[activation](product if bias is None else product + bias)


def linear_samples(draw: Draw) -> Iterator[Arguments]:
    def both_forms(rows: tuple[int, ...], n: int, k: int, **options: object) -> Iterator[Arguments]:
        x, weight = draw.normal(*rows, k), draw.normal(n, k, scale=2 / math.sqrt(max(k, 1)))
        yield dict(x=x, weight=weight, **options)
        yield dict(x=x, weight=tegula.pack_weight(weight), **options)

    for m, n, k in SIZES:
        yield from both_forms((m,), n, k, bias=draw.normal(n))
    yield from both_forms((50,), 2, 77, bias=draw.normal(2), activation="gelu")
    for rows in [(), (2, 3), (2, 3, 9), (2, 0)]:
        yield from both_forms(rows, 37, 45)
    for activation in filter(None, ACTIVATIONS):
        yield from both_forms((1,), 37, 45, activation=activation)
        yield from both_forms((6,), 37, 45, bias=draw.normal(37), activation=activation)
        # Deep enough to be summed in parts, of which only the last may be activated.
        yield from both_forms((41,), 21, 1100, bias=draw.normal(21), activation=activation)
    yield from both_forms((3,), 21, 0, bias=draw.normal(21), activation="silu")
    for quantize, group_size in [("int8", 128), ("int4", 128), ("int4", 21)]:
        for m, n, k in [(1, 333, 515), (5, 17, 64), (9, 130, 31), (50, 70, 300), (3, 5, 0), (3, 0, 4)]:
            weight = draw.normal(n, k, scale=2 / math.sqrt(max(k, 1)))
            packed = tegula.pack_weight(weight, quantize=quantize, group_size=group_size)
            yield dict(x=draw.normal(m, k), weight=packed, bias=draw.normal(n))


def linear_invalid(draw: Draw) -> Iterator[Invalid]:
    valid: Arguments = dict(x=draw.normal(3, 8), weight=draw.normal(5, 8))
    biases = [draw.normal(4), draw.normal(1), draw.normal(3, 5)]
    packed = [tegula.pack_weight(valid["weight"], quantize=quantize) for quantize in (None, "int4")]
    for call in (valid, *(valid | dict(weight=weight) for weight in packed)):
        yield from spoil(call, x=[draw.normal()], bias=biases, activation=["tanh", "", 1])
    misfits = [draw.normal(5, 7), draw.normal(2, 5, 8)]
    yield from spoil(valid, weight=[*misfits, *map(tegula.pack_weight, misfits), draw.normal(8), None])


def linear_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, m: int, n: int, k: int, packed: bool = False) -> Benchmark:
        draw = Draw(types)
        x, weight = draw.normal(m, k), draw.normal(n, k)
        return Benchmark(
            f"{types} {m}x{n}x{k}" + " packed" * packed,
            dict(x=x, weight=tegula.pack_weight(weight) if packed else weight),
            operations=2 * m * n * k,
            pytorch=lambda: F.linear(x, weight),
            backward_cost=1 if packed else 2,
        )

    yield case("fp32", 512, 2048, 1024)
    yield case("bf16", 512, 2048, 1024)
    yield case("bf16", 512, 2048, 1024, packed=True)
    yield case("fp32", 1024, 16, 1024)  # LoRA's two products
    yield case("fp32", 1024, 2048, 16)
    yield case("bf16", 16, 8192, 4096)
    yield case("bf16", 1, 32768, 4096)

    def quantised(quantize: str, m: int, n: int, k: int) -> Benchmark:
        draw = Draw("fp32")
        x, packed = draw.normal(m, k), tegula.pack_weight(draw.normal(n, k), quantize=quantize)
        weight = packed.unpack()
        label, operations = f"fp32 {m}x{n}x{k} {quantize}", 2 * m * n * k
        return Benchmark(label, dict(x=x, weight=packed), operations, lambda: F.linear(x, weight), backward_cost=1)

    yield quantised("int8", 1, 16384, 4096)
    yield quantised("int4", 1, 16384, 4096)


def pack_weight(weight: Tensor, quantize: None = None, group_size: int = 128) -> Tensor:
    """Packing loses nothing: `unpack` gives the weight back."""
    return weight


def pack_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in [(50, 31), (1, 1), (16, 64), (65, 2), (257, 515), (3, 33, 17), (1, 5, 1), (0, 4), (4, 0), (0, 3, 3)]:
        yield dict(weight=draw.normal(*shape))
    yield dict(weight=draw.normal(9, 31), quantize=None, group_size=32)


def pack_invalid(draw: Draw) -> Iterator[Invalid]:
    return spoil(
        dict(weight=draw.normal(5, 8)),
        weight=[draw.normal(8), draw.normal(2, 2, 5, 8)],
        quantize=["int3", "INT8", 8, torch.int8],
        group_size=[0, 1.5],
    )


def pack_benchmarks() -> Iterator[Benchmark]:
    weight = Draw("bf16").normal(2048, 4096)
    # PyTorch has no public packing. A copy moves the same bytes.
    yield Benchmark("bf16 2048x4096", dict(weight=weight), operations=0, pytorch=weight.clone)


def gradient_terms(call: Arguments, name: str) -> int:
    return int(call["weight"].shape[0] if name == "x" else call["x"].shape[:-1].numel())


def matmul(a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
    return a @ b


def matmul_samples(draw: Draw) -> Iterator[Arguments]:
    operands: list[tuple[tuple[int, ...], tuple[int, ...]]] = [
        ((2, 1, 7, 31), (3, 31, 18)),
        *(((m, k), (k, n)) for m, n, k in SIZES if m * n * k < 10**6),
        # Vectors.
        ((45,), (45,)),
        ((45,), (3, 45, 37)),
        ((2, 37, 45), (45,)),
        # A shared operand, which joins the batch to the rows or to the columns.
        ((2, 3, 9, 45), (45, 37)),
        ((2, 3, 1, 45), (2, 1, 45, 37)),
        ((37, 45), (5, 45, 1)),
        ((1, 9, 45), (4, 45, 6)),
        # Many small products, a few larger ones, and more axes than a tensor view has.
        ((150, 5, 3), (150, 3, 4)),
        ((3, 70, 130), (3, 130, 65)),
        ((2, 1, 2, 1, 2, 1, 3, 5), (2, 1, 2, 1, 2, 5, 4)),
        ((0, 3, 4), (4, 5)),
        ((1, 3, 4), (0, 4, 5)),
        ((2, 3, 0), (0,)),
    ]
    for a, b in operands:
        yield dict(a=draw.normal(*a), b=draw.normal(*b, scale=1 / math.sqrt(max(a[-1], 1))))
    for dtype in (torch.float32, draw.normal().dtype, draw.normal().dtype):
        yield dict(a=draw.normal(2, 13, 70), b=draw.normal(70, 19), out_dtype=dtype)


def matmul_invalid(draw: Draw) -> Iterator[Invalid]:
    return spoil(
        dict(a=draw.normal(2, 9, 4), b=draw.normal(4, 5)),
        a=[draw.normal(), None],
        b=[draw.normal(), draw.normal(5), draw.normal(5, 4), draw.normal(3, 4, 5), draw.normal(0, 4, 5), None],
        out_dtype=[torch.float64, torch.int32, "float32", 6],
    )


def matmul_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, m: int, n: int, k: int, *batch: int) -> Benchmark:
        draw = Draw(types)
        a, b = draw.normal(*batch, m, k), draw.normal(*batch, k, n)
        label = f"{types} {''.join(f'{count} of ' for count in batch)}{m}x{n}x{k}"
        return Benchmark(label, dict(a=a, b=b), 2 * math.prod(batch) * m * n * k, lambda: a @ b)

    for sizes in [(2048, 2048, 2048), (1000, 999, 1001), (4096, 64, 512), (64, 64, 16384)]:
        yield case("fp32", *sizes)
    yield case("fp32", 16, 16, 16, 4096)
    yield case("bf16", 256, 256, 64, 32)


def matmul_gradient_terms(call: Arguments, name: str) -> int:
    """Each multiplication of the forward pass adds one term to one element of each gradient."""
    a, b = call["a"], call["b"]
    multiplications = (a.to("meta").float() @ b.to("meta").float()).numel() * a.shape[-1]
    return int(multiplications // max(call[name].numel(), 1))


def grouped_matmul(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """Every group takes the whole product, with a mask on what is not its own."""
    place = torch.arange(a.shape[0 if b.dim() == 3 else 1])
    owns = (F.pad(offs, (1, 0))[:-1, None] <= place) & (place < offs[:, None])
    return (a @ b).where(owns[..., None], 0).sum(0) if b.dim() == 3 else a.where(owns[:, None], 0) @ b


def grouped_samples(draw: Draw) -> Iterator[Arguments]:
    # The groups' ends, the size that they cut, and the other two sizes.
    for ends, size, p, n in [
        ([0, 13, 13, 14, 40], 45, 33, 21),
        ([1], 1, 1, 1),
        ([1, 2, 3, 5, 6], 6, 130, 70),
        ([3, 150, 151, 300], 300, 65, 97),
        ([*range(0, 120, 3)], 117, 5, 4),
        ([0, 0], 5, 3, 4),
        ([], 5, 3, 4),
        ([0, 0], 0, 3, 4),
        ([2, 5], 5, 0, 4),
        ([2, 5], 5, 3, 0),
    ]:
        offs = torch.tensor(ends, dtype=torch.int32 if len(ends) % 2 else torch.int64)
        yield dict(a=draw.normal(size, p), b=draw.normal(len(ends), p, n), offs=offs)
        yield dict(a=draw.normal(p, size), b=draw.normal(size, n), offs=offs)


def grouped_invalid(draw: Draw) -> Iterator[Invalid]:
    bad_ends = [[4, 3, 6], [-1, 3, 6], [2, 3, 7], [2, 3, 2**32 + 4], [[2, 3, 6]], 6, [2.0, 3.0, 6.0]]
    offs, bad_offs = torch.tensor([2, 3, 6]), [*map(torch.tensor, bad_ends), [2, 3, 6], None]
    along_m = dict(a=draw.normal(6, 8), b=draw.normal(3, 8, 5), offs=offs)
    along_k = dict(a=draw.normal(8, 6), b=draw.normal(6, 5), offs=offs)
    for valid in (along_m, along_k):
        yield from spoil(
            valid,
            a=[draw.normal(8), draw.normal(1, 6, 8)],
            b=[draw.normal(8), draw.normal(7, 5), draw.normal(3, 7, 5), draw.normal(1, 3, 8, 5)],
            offs=[*bad_offs, offs.flip(0).int(), offs.to("meta")],
        )
    yield from spoil(along_m, offs=[offs[:2]])


def grouped_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, groups: int, rows: int, n: int, k: int, cuts: str) -> Benchmark:
        """A mixture of experts: its projection, or the gradient of its weights."""
        draw, generator = Draw(types), torch.Generator().manual_seed(0)
        offs = F.pad(torch.randint(rows, (groups - 1,), generator=generator).sort().values, (0, 1), value=rows)
        sizes, x = offs.diff(prepend=offs.new_zeros(1)).tolist(), draw.normal(rows, k)
        a, b = (x, draw.normal(groups, n, k).mT) if cuts == "M" else (draw.normal(rows, n).T, x)

        def loop() -> Tensor:
            if cuts == "M":
                return torch.cat([*map(torch.matmul, a.split(sizes), b.unbind())])
            return torch.stack([*map(torch.matmul, a.split(sizes, 1), b.split(sizes))])

        label = f"{types} {a.shape[0]}x{b.shape[-1]}x{a.shape[1]}, {cuts} in {groups}"
        return Benchmark(label, dict(a=a, b=b, offs=offs), 2 * rows * n * k, loop)

    yield case("bf16", 32, 2048, 512, 1024, "M")
    yield case("fp32", 32, 2048, 512, 1024, "M")
    yield case("bf16", 64, 64, 512, 1024, "M")
    yield case("bf16", 32, 2048, 512, 1024, "K")


def grouped_gradient_terms(call: Arguments, name: str) -> int:
    return int(call["b"].shape[-1] if name == "a" else call["a"].shape[0])


LINEAR = Record(
    "linear",
    "Matrix product with fused bias and activation",
    linear,
    linear_samples,
    linear_invalid,
    linear_benchmarks,
    terms=lambda call: call["x"].shape[-1] + 1,
    # The slope of an activation is PyTorch's own.
    backward=BackwardKernel(gradient_terms, declines=lambda call: "activation" in call),
)
PACK_WEIGHT = Record(
    "pack_weight",
    "Lays a weight out for linear, once",
    pack_weight,
    pack_samples,
    pack_invalid,
    pack_benchmarks,
    unwrap=lambda packed: packed.unpack(),
)
MATMUL = Record(
    "matmul",
    "Matrix product, batched and broadcast as torch.matmul",
    matmul,
    matmul_samples,
    matmul_invalid,
    matmul_benchmarks,
    terms=lambda call: call["a"].shape[-1],
    result_types=lambda call: (call.get("out_dtype") or call["a"].dtype,),
    backward=BackwardKernel(matmul_gradient_terms),
)
GROUPED_MATMUL = Record(
    "grouped_matmul",
    "A matrix product for each group of rows, or of the depth",
    grouped_matmul,
    grouped_samples,
    grouped_invalid,
    grouped_benchmarks,
    terms=lambda call: call["a"].shape[-1],
    backward=BackwardKernel(grouped_gradient_terms),
)
