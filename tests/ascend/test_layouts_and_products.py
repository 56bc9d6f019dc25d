"""Transfers, fractal layouts and the cube unit. Kernels alias buffers, so each byte must lie as on a chip."""

import pytest
import torch
from simulator_helpers import Snippets, each_soc

pytestmark = pytest.mark.filterwarnings("error::tegula.ascend.KernelWarning")

TRANSFERS = Snippets(
    "vector",
    {
        "five dimensions": """
            auto tile = at<Vec<float, 24, 8, 24, 5>>(0);
            TLOAD(tile, (GlobalTensor<float, Shape<2, 3, 2, 2, 5>, Stride<400, 100, 30, 7, 1>>(floats(x))));
            drain(); store(z, tile);""",
        "columns": """
            auto tile = at<Tile<TileType::Vec, float, 8, 3, BLayout::ColMajor>>(0);
            TLOAD(tile, (GlobalTensor<float, Shape<1, 1, 1, 8, 3>, Stride<1, 1, 1, 1, 20>, Layout::DN>(floats(x))));
            drain(); store(z, at<Vec<float, 3, 8>>(0));""",
        "padding": """
            auto part = at<Vec<float, 4, 8, 3, 5>>(0); auto whole = at<Vec<float, 4, 8, 4, 8, PadValue::Min>>(512);
            load(part, x); drain(); TFILLPAD(whole, part); drain(); store(z, whole);""",
        "a view of a row": """
            auto all = at<Vec<float, 4, 64>>(1024); load(all, x); drain();
            store(z, at<Row>((uint32_t)(uint64_t)all.data() + 512));
            store(z, at<Row>((uint64_t)all.data() + 256), 64);""",
        "every other": """
            auto all = at<Vec<float, 2, 64>>(0); auto odd = at<Row>(512); load(all, x); drain();
            TGATHER<Row, decltype(all), MaskPattern::P1010>(odd, all); drain(); store(z, odd);""",
        "a transposition": """
            auto from = at<Vec<float, 8, 16, 7, 11>>(0); auto to = at<Vec<float, 16, 8, 11, 7>>(512);
            load(from, x); drain();
            TTRANS(to, from, at<Row>(1024)); drain(); store(z, to);""",
        "atomic sums": """
            auto row = at<Row>(0); load(row, x); drain(); auto to = dense<float>(row, z);
            for (int each = 0; each < 3; ++each) TSTORE<Row, decltype(to), AtomicType::AtomicAdd>(to, row);""",
    },
)
X = torch.arange(1.0, 1025)
TRANSFERRED = {
    "five dimensions": X.as_strided((2, 3, 2, 2, 5), (400, 100, 30, 7, 1)),
    "columns": X.as_strided((3, 8), (20, 1)),
    "padding": torch.nn.functional.pad(X[:15].view(3, 5), (0, 3, 0, 1), value=-torch.inf),
    "a view of a row": torch.cat([X[128:192], X[64:128]]),
    "every other": X[1:128:2],
    "a transposition": X[:77].view(7, 11).T,
    "atomic sums": 3 * X[:64],
}


@pytest.mark.parametrize("name", TRANSFERRED)
def test_a_transfer_moves_just_its_elements(name, folder):
    out, expected = torch.zeros(1024), TRANSFERRED[name].flatten()
    TRANSFERS.launcher(folder, name)(1, X, None, out)
    assert torch.equal(out, torch.nn.functional.pad(expected, (0, 1024 - len(expected))))


def product(element, total, rest="TMATMUL(c, a, b); drain(); store(z, c);", start="load(staged_b, y);"):
    return f"""
        auto staged_a = at<Nz<{element}, 32, 64>>(0); auto staged_b = at<Nz<{element}, 64, 32>>(8192);
        auto a = at<TileLeft<{element}, 32, 64>>(0); auto b = at<TileRight<{element}, 64, 32>>(0);
        auto c = at<TileAcc<{total}, 32, 32>>(0);
        load(staged_a, x); {start} drain(); TMOV(a, staged_a); TMOV(b, staged_b); drain(); {rest}"""


PRODUCTS = Snippets(
    "cube",
    {
        torch.float16: product("half", "float"),
        torch.bfloat16: product("bfloat16_t", "float"),
        torch.float32: product("float", "float"),
        torch.int8: product("int8_t", "int32_t"),
        "its own transpose": product(
            "half",
            "float",
            """Zn<half, 64, 32> turned; TRESHAPE(turned, staged_a); TMOV(b, turned); drain(); TMATMUL(c, a, b);
            drain(); store(z, c);""",
        ),
        "a bias": product(
            "half",
            "float",
            """auto staged = at<Tile<TileType::Mat, float, 1, 32>>(32768);
            auto bias = at<Tile<TileType::Bias, float, 1, 32>>(0);
            load(staged, z); drain(); TMOV(bias, staged); drain(); TMATMUL_BIAS(c, a, b, bias); drain();
            store(z, c);""",
        ),
        "back through L1": product(
            "half",
            "float",
            """TMATMUL(c, a, b); drain(); auto back = at<Nz<half, 32, 32>>(0);
            TMOV<decltype(back), decltype(c), ReluPreMode::NormalRelu>(back, c); drain();
            auto left = at<TileLeft<half, 32, 32>>(0); auto right = at<TileRight<half, 32, 32>>(0);
            TMOV(left, back); TEXTRACT(right, staged_b, 32, 0); drain(); TMATMUL(c, left, right); drain();
            store(z, c);""",
        ),
        "second fractals": product(
            "half",
            "float",
            """auto one = at<TileAcc<float, 16, 16>>(0);
            TMATMUL(one, (at<TileLeft<half, 16, 16>>(512)), (at<TileRight<half, 16, 16>>(512))); drain();
            store(z, one);""",
        ),
        "second fractal of L0C": product(
            "half", "float", "TMATMUL(c, a, b); drain(); store(z, at<TileAcc<float, 16, 16>>(1024));"
        ),
        "one row": product("half", "float", "TGEMV(c, a, b); drain(); store(z, at<TileAcc<float, 32, 32, 1, 32>>(0));"),
    },
)


def operands(dtype=torch.float16, largest=3):
    """Small integers keep every product exact."""
    return (torch.randint(-largest, largest + 1, sizes).to(dtype) for sizes in [(32, 64), (64, 32)])


@each_soc
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int8])
def test_products_of_each_type(dtype, soc, folder):
    a, b = operands(dtype, 127)
    c = torch.zeros(32, 32, dtype=torch.int32 if dtype == torch.int8 else torch.float32)
    PRODUCTS.launcher(folder, dtype, soc=soc)(1, a, b, c)
    assert torch.equal(c.double(), a.double() @ b.double())


EXPECTED = {
    "its own transpose": lambda a, b, is_a5: a @ a.T,
    "a bias": lambda a, b, is_a5: a @ b + torch.arange(32),
    "back through L1": lambda a, b, is_a5: (a @ b).relu() @ b[32:],
    # L0A's fractals go along the rows on A2/A3, and down the columns on A5.
    "second fractals": lambda a, b, is_a5: (a[16:, :16] if is_a5 else a[:16, 16:32]) @ b[:16, 16:],
    "second fractal of L0C": lambda a, b, is_a5: (a @ b)[16:, :16],
    "one row": lambda a, b, is_a5: a[:1] @ b,
}


@each_soc
@pytest.mark.parametrize("name", EXPECTED)
def test_paths_and_aliases_of_the_cube_core(name, soc, folder):
    a, b = operands()
    c = torch.arange(1024.0)
    PRODUCTS.launcher(folder, name, soc=soc)(1, a, b, c)
    expected = EXPECTED[name](a.float(), b.float(), soc == "ascend950").flatten()
    assert torch.equal(c[: len(expected)], expected)


ACROSS = Snippets(
    "mixed",
    {
        "direct paths": """
            auto staged = at<Nz<half, 32, 32>>(0); auto half_of_c = at<Vec<float, 16, 32>>(0);
            #if defined(__DAV_C310_CUBE__)
            auto a = at<TileLeft<half, 32, 32>>(0); auto b = at<TileRight<half, 32, 32>>(0);
            auto c = at<TileAcc<float, 32, 32>>(0);
            wait_intra_block(PIPE_MTE1, 0); wait_intra_block(PIPE_MTE1, 16); TMOV(a, staged); TMOV(b, staged); drain();
            TMATMUL(c, a, b); drain();
            TMOV<decltype(half_of_c), decltype(c), AccToVecMode::DualModeSplitM>(half_of_c, c);
            set_intra_block(PIPE_FIX, 1); set_intra_block(PIPE_FIX, 17);
            #elif defined(__DAV_C310_VEC__)
            auto rows = at<Vec<half, 16, 32>>(4096); load(rows, x, 512 * get_subblockid()); drain();
            TINSERT(staged, rows, 16 * get_subblockid(), 0); set_intra_block(PIPE_MTE3, 0);
            wait_intra_block(PIPE_MTE3, 1); store(z, half_of_c, 512 * get_subblockid());
            #endif""",
        "a queue": """
            using Queue = TPipe<2, DIR_C2V_GM, 4096, 4>; constexpr auto kSplit = TileSplitAxis::TILE_UP_DOWN;
            Queue queue(y, 0, 0);
            for (int each = 0; each < 21; ++each) {
            #ifdef __DAV_CUBE__
              auto staged = at<Nz<half, 32, 32>>(0); auto a = at<TileLeft<half, 32, 32>>(0);
              auto b = at<TileRight<half, 32, 32>>(0);
              auto c = at<TileAcc<float, 32, 32>>(0); load(staged, x, 1024 * each); drain(); TMOV(a, staged);
              TMOV(b, staged);
              drain(); TMATMUL(c, a, b); drain(); TPUSH<Queue, decltype(c), kSplit>(queue, c); drain();
            #else
              Vec<float, 16, 32> rows; TPOP<Queue, decltype(rows), kSplit>(queue, rows); drain();
              store(z, rows, 1024 * each + 512 * get_subblockid()); drain(); TFREE<Queue, kSplit>(queue);
            #endif
            }""",
    },
)


@pytest.mark.parametrize(
    ("name", "count", "soc"),
    [("direct paths", 1, "ascend950"), ("a queue", 21, "ascend950"), ("a queue", 21, "ascend910b")],
)
def test_paths_between_the_two_kinds_of_core(name, count, soc, folder):
    x, out = torch.randint(-3, 4, (count, 32, 32)).half(), torch.zeros(count, 32, 32)
    ACROSS.launcher(folder, name, soc=soc)(1, x, torch.zeros(4, 1024), out)
    assert torch.equal(out, x.float() @ x.float())
