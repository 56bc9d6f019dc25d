"""The attention and cache functions of torch_mlu_ops, against the references of Tegula's own operators."""

import pytest
import torch

from tegula.compat import torch_mlu_ops as tmo
from tegula.testing.inputs import Draw, in_float64
from tegula.testing.records import attention as reference
from tegula.testing.records.attention import dense_call, in_int8, offsets, packed_call, paged_call


def assert_near(got, want):
    torch.testing.assert_close(got.double(), want.double(), atol=2e-5, rtol=2e-5)


def decode(call, out=None, **changes):
    call = dict(k_scale=None, v_scale=None, alibi_slopes=None, left=-1, right=-1) | call | changes
    caches = (call["q"], call["k_cache"], call["v_cache"], out, call["block_tables"], call["context_lens"])
    options = (call["k_scale"], call["v_scale"], call["alibi_slopes"], 99, call["left"], call["right"], 0.2)
    return tmo.single_query_cached_kv_attn(*caches, *options, **call.get("extra", {}))


def decoded(call, **changes):
    return reference.paged_attention(**in_float64(call | changes), softmax_scale=0.2)


def test_flash_attention_packed_with_every_option():
    draw = Draw()
    call = packed_call(draw, (3, 5), (4, 9)) | dict(alibi_slopes=draw.uniform(4), attn_mask=draw.normal(2, 4, 5, 9))
    q, k, v, *rest = call.values()
    out = torch.empty_like(q)
    got, lse = tmo.flash_attention(q, k, v, out, *rest, 5, 9, 0.3, True, 2, -1, torch.float32, True)
    options = dict(softmax_scale=0.3, causal=True, window_size=(2, -1), return_lse=True)
    want, want_lse = reference.flash_attention(**in_float64(call), **options)
    assert got is out
    assert_near(got, want)
    assert_near(lse, want_lse)


@pytest.mark.parametrize("causal", [False, True])
def test_flash_attention_on_a_cache(causal):
    call = paged_call(Draw(), [7, 20], 3, (4, 2), 16, 8)
    q, k_cache, v_cache, tables, _ = call.values()
    arguments = [q.flatten(0, 1), k_cache, v_cache, None, offsets(3, 3), offsets(7, 20), None, None, 3, 20, 0.2, causal]
    assert_near(tmo.flash_attention(*arguments, block_tables=tables), decoded(call, causal=causal).flatten(0, 1))
    arguments[7] = torch.zeros(2, 4, 3, 20)
    with pytest.raises(ValueError, match="attn_bias must be None"):
        tmo.flash_attention(*arguments, block_tables=tables)


def test_decoding_with_a_window_and_slopes():
    call = paged_call(Draw(), [7, 20], 2, (4, 2), 4, 8) | dict(alibi_slopes=Draw().uniform(2, 4))
    assert_near(decode(call, left=5), decoded(call, window_size=(5, -1)))


@pytest.mark.parametrize("shape", [(8, 2, 4), (2, 8), (1,)])
def test_decoding_with_each_kind_of_scale(shape):
    draw = Draw()
    call = paged_call(draw, [7, 20], 1, (4, 2), 4, 8)
    codes = {name: in_int8(draw, call)[name] for name in ("k_cache", "v_cache")}
    scales = draw.uniform(2, *shape, high=0.02)
    factors = scales[..., None] if len(shape) == 3 else scales[..., None, :]
    floats = {name: cache * factor for (name, cache), factor in zip(codes.items(), factors, strict=True)}
    assert_near(decode(call | codes, k_scale=scales[0], v_scale=scales[1]), decoded(call | floats))


def test_latent_values_are_the_first_channels_of_the_keys():
    call = paged_call(Draw(), [7, 20], 1, (4, 1), 4, 8)
    assert_near(decode(call, v_cache=None, extra=dict(head_size_v=5)), decoded(call, v_cache=call["k_cache"][..., :5]))


@pytest.mark.parametrize(
    "changes",
    [
        dict(right=0),
        dict(v_cache=None),
        dict(extra=dict(kv_cache_quant_bit_size=4)),
        dict(out=torch.ones(8)),
        dict(out=torch.ones(1, 1, 2, 8, dtype=torch.int32)),
        dict(q=torch.ones(1, 1, 2, 8, dtype=torch.int32), k_scale=torch.ones(2, 8)),
        dict(q=torch.ones(1, 1, 3, 8), k_scale=torch.ones(2, 8)),
    ],
)
def test_decoding_refuses_what_it_cannot_do(changes):
    with pytest.raises(ValueError, match=r"single_query_cached_kv_attn: \w+ must be"):
        decode(paged_call(Draw(), [7], 1, (2, 2), 4, 8), **changes)


def test_update_out_and_lse():
    call = dense_call(Draw(), 2, 3, 10, (2, 2), 8)
    q, k, v = call.values()
    options = (None,) * 5 + (3, 5, 0.2, False)
    parts = [
        tmo.flash_attention(q, k[:, half], v[:, half], *options, return_lse=True) for half in (slice(5), slice(5, 10))
    ]
    tmo.update_out_and_lse(*parts[0], *parts[1])
    want = reference.flash_attention(**in_float64(call), softmax_scale=0.2, return_lse=True)
    with pytest.raises(ValueError, match="lse must be writable"):
        tmo.update_out_and_lse(parts[0][0], torch.zeros(1).expand_as(parts[0][1]), *parts[1])
    assert_near(parts[0][0], want[0])
    assert_near(parts[0][1], want[1])


@pytest.mark.parametrize("has_values", [True, False])
def test_reshape_paged_cache_stores_and_fetches(has_values):
    rows, caches, slots = Draw().normal(2, 3, 2, 8), torch.zeros(2, 2, 2, 4, 8), torch.tensor([6, -1, 1])
    fetched = torch.zeros_like(rows)
    for tensors, direction in ((rows, False), (fetched, True)):
        v, v_cache = (tensors[1], caches[1]) if has_values else (None, None)
        tmo.reshape_paged_cache(tensors[0], v, caches[0], v_cache, slots, direction)
    assert torch.equal(caches[0, 1, :, 2], rows[0, 0])
    rows[:, 1] = 0
    rows[1] *= has_values
    assert torch.equal(fetched, rows)
    with pytest.raises(ValueError, match="slot_mapping must be below"):
        tmo.reshape_paged_cache(fetched[0], None, caches[0], None, slots + 2, True)


def test_a_quantised_cache_is_read_back():
    rows, caches, scales = (
        Draw().normal(2, 7, 2, 8),
        torch.zeros(2, 3, 2, 4, 8, dtype=torch.int8),
        torch.ones(2, 3, 2, 4),
    )
    tables, lengths = torch.tensor([[2, 0], [1, -1]]), torch.tensor([5, 2])
    tmo.quant_to_paged_cache(*rows, *caches, *scales, torch.tensor([8, 9, 10, 11, 0, 4, 5]))
    read = torch.zeros(2, 9, 2, 8)
    tmo.dequant_from_paged_cache(*read, *caches, *scales, lengths, 5, None, tables, 1)
    assert ((read[:, :7] - rows).abs() <= rows.abs().amax(-1, keepdim=True) / 253).all()

    by_channel = Draw().uniform(2, 8)
    tmo.dequant_from_paged_cache(
        read[0], None, caches[0], None, by_channel, None, lengths, 5, torch.tensor([0, 7]), tables
    )
    assert_near(read[0, 7:], caches[0, 1, :, :2].transpose(0, 1) * by_channel)
    before = read.clone()
    with pytest.raises(ValueError, match="block_tables must be"):
        tmo.dequant_from_paged_cache(*read, *caches, *2 * scales, lengths + 3, 8, torch.tensor([0, 0]), tables, 1)
    with pytest.raises(ValueError, match="block_tables must be int32"):
        tmo.dequant_from_paged_cache(*read, *caches, *2 * scales, lengths, 5, None, tables.float(), 1)
    with pytest.raises(ValueError, match="value must be float32"):
        tmo.dequant_from_paged_cache(read[0], read[1].int(), *caches, *2 * scales, lengths, 5, None, tables, 1)
    assert torch.equal(read, before)


def test_copy_blocks_in_every_layer_or_in_none():
    caches = Draw().normal(2, 3, 5, 2, 4, 8)
    want = caches[:, :, [0, 0, 4, 0, 4]]
    tmo.copy_blocks([*caches[0]], caches[1], {0: [1, 3], 4: [2]})
    with pytest.raises(TypeError, match="integer"):
        tmo.copy_blocks([*caches[0]], None, {0: [2.5]})
    assert torch.equal(caches, want)
    with pytest.raises(ValueError, match="block_mapping must be"):
        tmo.copy_blocks([caches[0, 0], caches[0, 1, :3]], None, {0: [4]})
    assert torch.equal(caches, want)


def test_swap_blocks_copies_one_way():
    dst, src = Draw().normal(2, 3, 2, 8)
    want, before = torch.stack([src[2], dst[1], src[0]]), src.clone()
    tmo.swap_blocks(dst, src, {2: 0, 0: 2}, 64)
    assert torch.equal(dst, want)
    assert torch.equal(src, before)
    with pytest.raises(ValueError, match="block_size_in_bytes must be"):
        tmo.swap_blocks(dst, src, {0: 0}, 32)
