"""Seeded random kernels. Each is one text, which runs as Triton and, with the stand-ins below, as PyTorch."""

import importlib.util
import random
from types import SimpleNamespace

import torch

SIZE = 4096  # of each tensor
MIDDLE = SIZE // 2


class Writer:
    """Floats stay small whole numbers, so that any order of summation gives the same bits."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows, self.cols = (self.random.choice([1, 2, 8, 16, 32]) for _ in range(2))
        self.lines, self.tiles, self.depth = [], [], 1

    def pick(self, *choices):
        return self.random.choice(choices)

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def scalar(self):
        return self.pick("a", "b", "pid", "0", "1", "3", "-2", "(a - b)")

    def along(self, index):
        return self.pick(
            index,
            f"({index} + {self.scalar()})",
            f"({self.scalar()} - {index})",
            f"({index} * {self.pick('2', 'b', '(a - b)')})",
            f"(({index} + a + pid) % {self.pick('c', '64', '5')})",
            f"(({index} + c) // {self.pick('c', '4', '64')})",
            f"tl.cast({index} + {self.scalar()}, tl.int64)",
            f"(({index} + huge) + huge + 2)",  # which wraps to the index itself
        )

    def offsets(self):
        row, col = self.along("row"), self.along("col")
        return f"{MIDDLE} + " + self.pick(
            f"{row} * {self.pick('9', 'b')} + {col}", f"{row} + {col} * 7", f"row * 32 + {col}"
        )

    def mask(self):
        def comparison():
            left = self.pick(self.along("row"), self.along("col"), "(row + col)", "(col + huge)")
            return f"({left} {self.pick('<', '<=', '>', '>=', '!=')} {self.pick(self.scalar(), 'c', '12')})"

        return self.pick(
            comparison(),
            f"{comparison()} & {comparison()}",
            f"{comparison()} | {comparison()}",
            "(row < 99) & (pid > 0)",
        )

    def keep(self, expression):
        self.tiles.append(f"t{len(self.lines)}")
        self.line(f"{self.tiles[-1]} = tl.clamp(zeros + {expression}, -30.0, 30.0)")

    def load(self, pointer=None):
        masked = self.pick("", f", mask={self.mask()}, other=-3", f", mask={self.mask()}, other=col")
        name = f"t{len(self.lines)}"
        pointer = pointer or f"{self.pick('x', 'h', 'i', 'own')} + {self.offsets()}"
        self.line(f"{name} = tl.cast(tl.load({pointer}{masked}), tl.float32)")
        self.tiles.append(name)

    def compute(self):
        t, u = self.random.choices(self.tiles, k=2)
        axis = self.pick(0, 1)
        choices = [
            f"{t} * {u}",
            f"{t} - {u}",
            f"tl.maximum({t}, {u})",
            f"tl.where({self.mask()}, {t}, {u})",
            f"tl.where({t} > {u}, 1.0, {t})",
        ]
        choices += [f"tl.{kind}({t}, {axis}, keep_dims=True)" for kind in ("sum", "max", "min")] + [
            f"tl.cumsum({t}, {axis})"
        ]
        choices += [
            f"tl.dot(tl.dot({t}, tl.trans({u})) % 7, {t})",
            f"tl.reshape(tl.trans({t}), ({self.rows}, {self.cols}))",
        ]
        self.keep(self.pick(*choices))

    def store(self):
        """Each lane has an address of its own, which earlier loads may have read."""
        place = self.pick("row * 32 + col", "row + col * 32", "row * 33 + col + 1", "b - row * 32 - col")
        tile, masked = self.pick(*self.tiles), self.pick("", f", mask={self.mask()}")
        self.line(f"tl.store(own + {MIDDLE} + ({place}), {tile} + 1{masked})")

    def block(self):
        total, pointer, known = self.pick(*self.tiles), f"p{len(self.lines)}", list(self.tiles)
        self.line(f"{pointer} = x + {self.offsets()}")
        self.line(self.pick("for _ in range(pid + 1):", "for _ in range(0, c, 4):", "if pid != 1:"))
        self.depth += 1
        self.load(pointer)
        self.statements(self.pick(1, 3))
        other = self.pick(*known)
        self.line(f"{other}, {total} = {total}, {self.pick(self.tiles[-1], other)}")
        self.line(f"{pointer} = {pointer} + {self.pick('2', 'b', 'col % 2')}")
        self.depth -= 1
        self.tiles = known
        self.load(pointer)

    def statements(self, count):
        for _ in range(count):
            self.pick(self.load, self.compute, self.compute, self.store, self.block if self.depth < 3 else self.load)()

    def source(self):
        self.line("pid = tl.program_id(0)")
        self.line(f"own = out + pid * {SIZE}")
        self.line(f"row, col = tl.arange(0, {self.rows})[:, None], tl.arange(0, {self.cols})[None, :]")
        self.line(f"zeros = tl.zeros(({self.rows}, {self.cols}), tl.float32)")
        self.load()
        self.statements(7)
        self.line(f"tl.store(own + row * 32 + col, {' + '.join(self.tiles)})")
        return "\n".join(["def kernel(x, h, i, out, a, b, c, huge):", *self.lines, ""])


class Pointer:
    def __init__(self, tensor, offsets=0):
        self.tensor, self.offsets = tensor, offsets

    def __add__(self, offsets):
        return Pointer(self.tensor, self.offsets + torch.as_tensor(offsets).long())


def _load(pointer, mask=True, other=0):
    offsets, mask, other = torch.broadcast_tensors(*map(torch.as_tensor, (pointer.offsets, mask, other)))
    assert (offsets[mask] >= 0).all()
    return pointer.tensor[offsets * mask].where(mask, other)


def _store(pointer, values, mask=True):
    offsets, values, mask = torch.broadcast_tensors(*map(torch.as_tensor, (pointer.offsets, values, mask)))
    pointer.tensor[offsets[mask]] = values[mask]


def on_pytorch(source, programs, *arguments):
    for pid in range(programs):
        language = SimpleNamespace(
            **{
                name: getattr(torch, name)
                for name in ("clamp", "maximum", "where", "cumsum", "reshape", "float32", "int64")
            },
            **{
                name: lambda x, axis, keep_dims, f=f: f(x, axis, keep_dims)
                for name, f in dict(sum=torch.sum, max=torch.amax, min=torch.amin).items()
            },
            program_id=lambda _, pid=pid: pid,
            arange=lambda start, end: torch.arange(start, end, dtype=torch.int32),
            zeros=lambda shape, dtype: torch.zeros(shape, dtype=dtype),
            cast=torch.Tensor.to,
            dot=torch.matmul,
            trans=torch.t,
            load=_load,
            store=_store,
        )
        names = {"tl": language}
        # Triton's remainder has the sign of the dividend.
        exec(source.replace(" % 7", ".fmod(7)"), names)
        names["kernel"](*(Pointer(each) if isinstance(each, torch.Tensor) else each for each in arguments))


def as_triton(source, path):
    """Triton reads a kernel's text from its file."""
    path.write_text(
        f"import triton\nimport triton.language as tl\n\n@triton.jit(do_not_specialize=list('abc'))\n{source}"
    )
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
    module.__spec__.loader.exec_module(module)
    return module.kernel


def arguments(seed):
    """With room for three programs."""
    generator = torch.Generator().manual_seed(seed)
    x, h, i, *out = torch.randint(-9, 10, (6, SIZE), generator=generator)
    scalars = random.Random(seed)
    return [
        x.float(),
        h.half(),
        i.char(),
        torch.cat(out).float(),
        scalars.randint(0, 5),
        scalars.randint(-3, 4),
        scalars.randint(2, 40),
        2**31 - 1,
    ]
