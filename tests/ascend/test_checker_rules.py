"""The machine model, one rule at a time. Each kernel gets exactly the findings that its comments name."""

import pytest
import torch
from simulator_helpers import Snippets, outcome

ROWS = "auto a = at<Row>(0), b = at<Row>(256), c = at<Row>(512);"

WITHIN_A_CORE = {
    "flags order in chains": """
        load(a, x); hand_over(PIPE_MTE2, PIPE_V); hand_over(PIPE_V, PIPE_MTE3); store(z, a);""",
    "a flag covers only what came before it": """
        set_flag(PIPE_MTE2, PIPE_V, 0); load(a, x); wait_flag(PIPE_MTE2, PIPE_V, 0);
        TABS(b, a);  // race""",
    "a wait stalls only its own pipe": """
        load(a, x); hand_over(PIPE_MTE2, PIPE_V);
        store(z, a);  // race""",
    "a wait may come before its set": """
        wait_flag(PIPE_MTE2, PIPE_MTE3, 0); store(z, a);
        load(a, x); set_flag(PIPE_MTE2, PIPE_MTE3, 0);""",
    "two pipes wait for each other": """
        wait_flag(PIPE_MTE2, PIPE_V, 0);  // deadlock
        wait_flag(PIPE_V, PIPE_MTE2, 0); set_flag(PIPE_MTE2, PIPE_V, 0); set_flag(PIPE_V, PIPE_MTE2, 0);""",
    "a barrier of all pipes orders them": "load(a, x); drain(); TABS(b, a); drain(); store(z, b);",
    "a barrier of V does not hold back S": """
        TEXPANDS(a, 1); pipe_barrier(PIPE_V);
        a.SetValue(3, 2);  // race""",
    "a scalar write needs a flag": """
        a.SetValue(3, 2);
        TABS(b, a);  // race""",
    "a scalar read has ended when the program goes on": """
        TEXPANDS(a, 1); hand_over(PIPE_V, PIPE_S); TEXPANDS(a, a.GetValue(3));""",
    "neighbouring bytes do not race": "load(at<Vec<float, 1, 8>>(0), x); TEXPANDS((at<Vec<float, 1, 8>>(32)), 1);",
    "interleaved rows do not race": """
        load(at<Vec<float, 4, 16, 4, 8>>(0), x); TEXPANDS((at<Vec<float, 4, 16, 4, 8>>(32)), 1);""",
    "one shared byte races": """
        load(at<Vec<int8_t, 1, 64, 1, 33>>(0), x);
        TEXPANDS((at<Vec<float, 1, 8>>(32)), 1);  // race""",
    "reads do not race": "load(a, x); drain(); TABS(b, a); store(z, a); a.GetValue(0);",
    "a write races with each earlier reader": """
        load(a, x); drain(); TABS(b, a); store(z, a); hand_over(PIPE_MTE3, PIPE_MTE2);
        load(a, y);  // race""",
    "a store and a reload race in global memory": """
        load(a, x); drain(); store(z, a);
        load(b, z);  // race""",
    "dependent vector instructions warn": """
        TEXPANDS(a, 1); TEXPANDS(c, 1);
        TABS(b, a);  // warns barrier""",
    "overlapping loads warn": """
        load(a, x);
        load(a, y);  // warns barrier""",
    "a barrier on S is an error": "pipe_barrier(PIPE_S);  // flag",
    "there are eight flags": "set_flag(PIPE_V, PIPE_S, 8);  // flag",
    "partner flags need an A5": """
        wait_flag_dev(PIPE_V, 16);  // flag""",
    "a vector core has no L1": "load(at<Nz<half, 16, 16>>(0), x);  // overflow",
    "the last byte of UB is usable": "load(at<Row>(192 * 1024 - 256), x);",
    "the next is not": "load(at<Row>(192 * 1024 - 224), x);  // overflow",
    "nor is one before the first": "load(at<Row>(-32), x);  // overflow",
    "a valid region must fit its tile": """
        Vec<float, 1, 8, 1, DYNAMIC> tile(9); TASSIGN(tile, 0);
        load(tile, x);  // overflow""",
    "a tile needs an address": "load(Row(), x);  // uninitialized",
    "a broadcast uses the library's scratch space": """
        auto high = at<Row>(184 * 1024); load(high, x); load(a, x); load(b, x); drain();
        TROWEXPANDMUL(c, a, (at<Column<float, 8, 1>>(256))); drain();
        store(z, high);  // uninitialized""",
    "a broadcast takes flag 0 between V and S": """
        TEXPANDS(a, 1); pipe_barrier(PIPE_V); set_flag(PIPE_V, PIPE_S, 0);
        TROWEXPAND(b, a);  // flag
        wait_flag(PIPE_V, PIPE_S, 0);""",
}

UNDEFINED_DATA = {
    "an unwritten tail may be computed on": """
        load(at<Vec<float, 1, 64, 1, 50>>(0), x); drain(); TEXP(b, a); drain();
        store(z, at<Vec<float, 1, 64, 1, 50>>(256));""",
    "but not stored": """
        load(at<Vec<float, 1, 64, 1, 50>>(0), x); drain(); TEXP(b, a); drain();
        store(z, at<Vec<float, 1, 64, 1, 51>>(256));  // uninitialized""",
    "nor read as a scalar": """
        load(at<Vec<float, 1, 64, 1, 50>>(0), x); drain(); TEXP(b, a); drain(); b.GetValue(49);
        b.GetValue(50);  // uninitialized""",
    "a sum inherits it": """
        load(at<Vec<float, 1, 64, 1, 63>>(0), x); drain(); TROWSUM(b, a, c); drain();
        b.GetValue(0);  // uninitialized""",
    "padding defines it": """
        auto part = at<Vec<float, 1, 64, 1, 50>>(0); load(part, x); drain();
        TFILLPAD_INPLACE((at<Vec<float, 1, 64, 1, 64, PadValue::Zero>>(0)), part); drain(); store(z, a);""",
    "a load pads only to the next block": """
        load(at<Vec<float, 1, 64, 1, 50, PadValue::Zero>>(0), x); drain(); a.GetValue(55);
        a.GetValue(56);  // uninitialized""",
    "a selection may leave it out": """
        auto mask = at<Vec<uint8_t, 1, 32>>(1024); TEXPANDS(mask, 255); load(a, x); drain();
        TSEL(c, mask, a, b, at<Row>(2048)); drain(); store(z, c);""",
    "or pick it": """
        auto mask = at<Vec<uint8_t, 1, 32>>(1024); TEXPANDS(mask, 254); load(a, x); drain();
        TSEL(c, mask, a, b, at<Row>(2048)); drain(); c.GetValue(1);
        c.GetValue(8);  // uninitialized""",
    "a power of integers spares its scratch tile": """
        auto base = at<Vec<int32_t, 1, 64>>(0); load(base, x); load(c, x); drain(); TPOW(base, base, base, c); drain();
        store(z, c);""",
    "a gather follows its indices": """
        auto places = at<Vec<int32_t, 1, 8>>(1024); TCI<decltype(places), int32_t, 0>(places, 4);
        load(at<Vec<float, 1, 8>>(0), x); drain();
        TGATHER((at<Vec<float, 1, 8>>(256)), a, places, c); drain(); b.GetValue(3);
        b.GetValue(4);  // uninitialized""",
    "a gather stays in its table": """
        auto places = at<Vec<int32_t, 1, 8>>(1024); TCI<decltype(places), int32_t, 0>(places, 57); load(a, x); drain();
        TGATHER((at<Vec<float, 1, 8>>(256)), a, places, c);  // overflow""",
}

SCALAR_CODE = {
    "plain accesses within a tensor pass": "floats(z)[255] = floats(x)[255];",
    "a plain read past the end": "floats(z)[0] = floats(x)[256];  // out_of_bounds",
    "a plain write before the start": "floats(z)[-1] = 1;  // out_of_bounds",
    "a read that straddles the end": "floats(z)[0] = *(int64_t*)(floats(x) + 255);  // out_of_bounds",
    "a half read past the end": "TEXPANDS((at<Vec<half, 1, 16>>(0)), ((half*)x)[512]);  // out_of_bounds",
    "a constant half that is passed on races": """
        load(a, x); drain(); store(z, a);
        TEXPANDS((at<Vec<half, 1, 16>>(256)), ((const half*)z)[1]);  // race""",
    "a volatile half": """
        auto* to = (volatile half*)z; half one = to[0]; one = to[1]; to[2] = one; to[3] = 1 + to[2]; to[4] = to[3];
        to[512] = 1;  // out_of_bounds""",
    "a half write past the end": "half one = 1; ((half*)z)[512] = one;  // out_of_bounds",
    "a constant half written past the end": "const half one = 1; ((half*)z)[512] = one;  // out_of_bounds",
    "a read far away": "floats(z)[0] = floats(x)[int64_t{1} << 44];  // out_of_bounds",
    "a null pointer": "float* none = nullptr; *none = 1;  // out_of_bounds",
    "a copy past the end": "std::memcpy(z, x, 1024 + block_num);  // out_of_bounds",
    "an index outside a local array": "int few[4] = {}; floats(z)[0] = few[block_num + 7];  // out_of_bounds",
    "a load before the start": "load(a, x, -8);  // out_of_bounds",
    "a plain write races with a load": """
        floats(z)[1] = 1;
        load(a, z);  // race""",
    "constant tables are global memory": """
        static const __gm__ float table[64] = {1, 2}; load(a, (void*)table); drain(); store(z, a);
        floats(y)[0] = table[block_num];""",
    "a tile's pointer is checked too": """
        load(a, x);
        floats(z)[0] = a.data()[5];  // race""",
    "a division by zero": "floats(z)[0] = 7 / block_idx;  // trap",
    "an assertion": "assert(block_num == 2);  // trap",
    "an array larger than the stack": "*(char*)__builtin_alloca(block_num << 24) = 1;  // overflow",
    "an endless recursion": """
        struct Deep { static int go(int n) { return n < 0 ? 0 : go(n + 1) + 1; } };  // overflow
        Deep::go(0);""",
}

FOUR_BLOCKS = {
    "blocks may read the same bytes": "load(a, x); drain(); store(z, a, 64 * block_idx);",
    "blocks must not write them": """
        load(a, x); drain();
        store(z, a, 56 * block_idx);  // race""",
    "atomic sums do not race": """
        load(a, x); drain(); auto to = dense<float>(a, z); TSTORE<Row, decltype(to), AtomicType::AtomicAdd>(to, a);""",
    "a barrier of all cores orders blocks": """
        load(a, x); drain(); store(z, a, 64 * block_idx); drain(); SYNCALL(); load(b, z, 64 * (3 - block_idx));""",
    "but waits for no store": """
        load(a, x); drain(); store(z, a, 64 * block_idx); SYNCALL();
        load(b, z, 64 * (3 - block_idx));  // race""",
    "a signal orders only its own pipe": """
        load(a, x); drain(); store(z, a, 64 * block_idx); signal_cores(PIPE_V, 0, 3); wait_flag_dev(3);
        load(b, z, 64 * (3 - block_idx));  // race""",
    "a barrier that one block skips": """
        if (block_idx == 2) return;
        SYNCALL();  // deadlock""",
    "a spin on global memory yields, and races": """
        if (block_idx == 3) ((int*)z)[0] = 1;  // race
        while (block_idx == 0 && ((volatile int*)z)[0] == 0) {}  // race""",
    "a signal that nobody takes": "signal_cores(PIPE_MTE3, 0, 3);  // warns flag",
}

PRODUCT = """
    auto a = at<TileLeft<half, 64, 16>>(0); auto b = at<TileRight<half, 16, 64>>(0);
    auto c = at<TileAcc<float, 64, 64>>(0);
    auto staged = at<Nz<half, 64, 64>>(0); TEXPANDS(staged, 1); drain(); TEXTRACT(a, staged);
    TEXTRACT(b, staged); drain();"""

CUBE_CORE = {
    "a store needs a flag after its product": """
        TMATMUL(c, a, b);
        store(z, c);  // race""",
    "or the unit flag": """
        for (int each = 0; each < 2; ++each) {
          TMATMUL<AccPhase::Partial>(c, a, b); TMATMUL_ACC<AccPhase::Final>(c, a, b);
          TSTORE<STPhase::Final>(dense<float>(c, z), c);
        }""",
    "which also tells the store that the operands are free": """
        TMATMUL<AccPhase::Final>(c, a, b); TSTORE<STPhase::Final>(dense<float>(c, z), c);
        hand_over(PIPE_FIX, PIPE_MTE1); TEXTRACT(a, staged);""",
    "and which a product must raise": """
        TMATMUL<AccPhase::Partial>(c, a, b);
        TSTORE<STPhase::Final>(dense<float>(c, z), c);  // deadlock""",
    "small products need a barrier": """
        auto few = at<TileLeft<half, 16, 16>>(0); auto sums = at<TileAcc<float, 16, 64>>(0); TMATMUL(sums, few, b);
        TMATMUL_ACC(sums, few, b);  // warns barrier""",
    "an accumulator must be written first": """
        TMATMUL_ACC(c, a, b); drain();
        store(z, c);  // uninitialized""",
    "a fill of L1 ignores the valid region": """
        TEXPANDS((at<Nz<half, 64, 16, 5, 7>>(8192)), 0); drain(); TMOV(a, at<Nz<half, 64, 16>>(8192)); drain();
        TMATMUL(c, a, b); drain(); store(z, c);""",
    "padding in L1 may name its value": """
        auto part = at<Nz<half, 64, 16, 5, 7>>(8192); load(part, x);
        TFILLPAD<decltype(part), PadValue::Zero>(part, part); TFILLPAD<decltype(part)>(part, part); drain();
        TMOV(a, part); drain(); TMATMUL(c, a, b); drain(); store(z, c);""",
    "an extraction stays in its tile": "TEXTRACT(a, staged, 16, 0);  // overflow",
    "and starts at a fractal": "TEXTRACT(a, staged, 0, 8);  // alignment",
    "an operand should too": "TEXTRACT((at<TileLeft<half, 16, 16>>(32)), staged);  // warns alignment",
    "a cube core has no vector unit": "TEXPANDS(at<Row>(0), 1);  // flag",
}

SIDES = "const bool is_cube = get_subblockdim() == 1; const int64_t own = get_subblockid(); auto a = at<Row>(0);"

ONE_GROUP = {
    "one signal of the cube core reaches both vector cores": """
        if (is_cube) { floats(z)[0] = 1; signal_cores(PIPE_S, 2, 1); } else { wait_flag_dev(1); load(a, z); }""",
    "the cube core waits for both": """
        if (is_cube) wait_flag_dev(1);  // deadlock
        if (!is_cube && own == 0) signal_cores(PIPE_MTE3, 2, 1);""",
    "vector cores that ignore their number race": """
        if (!is_cube) { load(a, x); drain(); store(z, a); }  // race""",
    "mode 1 joins them": """
        if (is_cube) return;
        load(a, x); drain(); store(z, a, 64 * own); signal_cores(PIPE_MTE3, 1, 5); wait_flag_dev(5);
        load(a, z, 64 * !own);""",
    "fifteen signals may wait": """
        for (int each = 0; each < 15; ++each) is_cube ? signal_cores(PIPE_FIX, 2, 1) : wait_flag_dev(1);""",
    "sixteen may not, however soon they are taken": """
        for (int each = 0; each < 16; ++each) is_cube ? signal_cores(PIPE_FIX, 2, 1) : wait_flag_dev(1);  // flag""",
    "a barrier of both kinds": """
        if (!is_cube) { load(a, x); drain(); store(z, a, 64 * own); drain(); }
        SYNCALL<SyncCoreType::Mix>();
        if (is_cube) load(at<Nz<float, 16, 8>>(0), z);""",
}


def with_start(start, bodies):
    return {name: " ".join(start.split()) + "\n" + body for name, body in bodies.items()}


GROUPS = [
    (Snippets("vector", with_start(ROWS, WITHIN_A_CORE | UNDEFINED_DATA | SCALAR_CODE)), 1, 256),
    (Snippets("vector", with_start(ROWS, FOUR_BLOCKS)), 4, 256),
    (Snippets("cube", with_start(PRODUCT, CUBE_CORE)), 1, 4096),
    (Snippets("mixed", with_start(SIDES, ONE_GROUP)), 1, 256),
]


@pytest.mark.parametrize(
    ("snippets", "blocks", "size", "name"),
    [pytest.param(*group, name, id=name) for group in GROUPS for name in group[0].bodies],
)
def test_rule(snippets, blocks, size, name, folder):
    # Side by side in one allocation, with margins that must stay as they are.
    memory = torch.zeros(5, size)
    [report] = outcome(snippets.launcher(folder, name), blocks, *memory[1:4])
    snippets.assert_findings(name, report)
    assert not memory[[0, 4]].any()


def test_a_barrier_of_more_blocks_than_cores_says_why_it_hangs(folder):
    launch = GROUPS[1][0].launcher(folder, "a barrier of all cores orders blocks", cores=1)
    [report] = outcome(launch, 4, *torch.zeros(3, 256))
    assert "Only 2 of the 4 blocks run at once" in report.errors[0].message


def test_a_race_names_an_earlier_plain_access(folder):
    [report] = outcome(GROUPS[0][0].launcher(folder, "a plain write races with a load"), 1, *torch.zeros(3, 256))
    assert "bytes 4 to 7 of `z`, which a plain access on S writes" in report.errors[0].message
