"""Gated-delta layers read and write transformers' caches as their own forward does."""

import itertools

import pytest
import torch
from tiny_models import GATED_DELTA_FAMILIES, assert_near, from_release, operators_called, pair, prompt
from transformers import DynamicCache


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def logits_in_pieces(models, ends, cache=None):
    """Feeds the prompt up to each end in turn, taking the next model each time."""
    logits = []
    for model, (start, end) in zip(itertools.cycle(models), itertools.pairwise([0, *ends])):
        result = model(prompt()[:, start:end], past_key_values=cache, use_cache=True)
        cache = result.past_key_values
        logits.append(result.logits)
    return torch.cat(logits, 1), cache


@pytest.mark.parametrize("family", GATED_DELTA_FAMILIES)
@pytest.mark.parametrize("ends", [[1, 2, 3, 4, 5], [2, 3, 5, 6, 20, 21], [17, 19, 20, 21]], ids=str)
def test_a_prompt_in_pieces_equals_the_whole(family, ends):
    plain, fast = pair(family)
    logits, cache = logits_in_pieces([fast], ends)
    assert_near(logits, plain(prompt()[:, : ends[-1]]).logits)
    assert cache.get_seq_length() == ends[-1]


@pytest.mark.parametrize("first", [2, 9])
def test_a_cache_passes_between_plain_and_accelerated_models(first):
    plain, fast = pair()
    ends = range(first, first + 4)
    for models in ([plain, fast], [fast, plain]):
        assert_near(logits_in_pieces(models, ends)[0], plain(prompt()[:, : ends[-1]]).logits)


def test_the_next_token_takes_the_one_token_kernels():
    _, fast = pair("qwen3_next")
    cache = fast(prompt()).past_key_values
    called = operators_called(lambda: fast(prompt()[:, :1], past_key_values=cache))
    assert called["causal_conv1d_update"] == called["fused_recurrent_gated_delta_rule"] == 2


@pytest.mark.parametrize(
    "options",
    [
        dict(use_cache=False),
        dict(num_beams=3),
        pytest.param(dict(cache_implementation="static"), marks=from_release("5.14")),
    ],
    ids=str,
)
def test_ways_to_generate(options):
    plain, fast = pair()
    options = dict(options, attention_mask=torch.ones_like(prompt()), max_new_tokens=5, do_sample=False)
    assert torch.equal(fast.generate(prompt(), **options), plain.generate(prompt(), **options))


def test_one_padded_sequence_is_masked_as_the_release_masks_it():
    plain, fast = pair()
    mask = (torch.arange(21) >= 4)[None].long()
    got, want = (model(prompt(1), attention_mask=mask).logits[:, 4:] for model in (fast, plain))
    assert_near(got, want)


@from_release("5.5")
def test_a_cache_that_was_reset_starts_afresh():
    plain, fast = pair()
    layers = [model.model.layers[0].linear_attn for model in (fast, plain)]
    cache, x = DynamicCache(config=fast.config), torch.randn(2, 5, 32)
    layers[0](torch.randn(2, 7, 32), cache)
    cache.layers[0].reset()
    assert_near(layers[0](x, cache), layers[1](x))


@from_release("5.15")
def test_a_recording_cache_keeps_every_input():
    plain, fast = pair()
    caches = [DynamicCache(config=plain.config) for _ in range(2)]
    for cache in caches:
        cache.activate_past_recording()
    got, want = (
        logits_in_pieces([model], [1, 2, 8, 9], cache)[0] for model, cache in zip((fast, plain), caches, strict=True)
    )
    assert_near(got, want)
    assert_near(*(cache.layers[0].conv_states[0] for cache in caches))


@from_release("5.25")
@pytest.mark.parametrize(("drafted", "rejected"), [(6, 1), (6, 3), (3, 3), (2, 1), (1, 1)])
def test_rejected_tokens_are_rolled_back(drafted, rejected):
    plain, fast = pair()
    cache = fast(prompt()[:, :10]).past_key_values
    cache.activate_past_recording(recurrent_states_to_keep=3)
    called = operators_called(lambda: fast(prompt()[:, 10 : 10 + drafted], past_key_values=cache))
    assert called["causal_conv1d_fn"] == 2
    cache.crop(-rejected)
    kept = 10 + drafted - rejected
    assert_near(fast(prompt()[:, kept:], past_key_values=cache).logits, plain(prompt()).logits[:, kept:])


@from_release("5.25")
def test_speculative_decoding_gives_the_greedy_tokens():
    plain, fast = pair()
    ids, options = prompt(1, 6).repeat(1, 3), dict(max_new_tokens=12, do_sample=False)
    assert torch.equal(fast.generate(ids, prompt_lookup_num_tokens=3, **options), plain.generate(ids, **options))


@from_release("5.9")
def test_packed_sequences_are_kept_apart():
    plain, fast = (model.model.layers[0].linear_attn for model in pair())
    x, ends = torch.randn(1, 20, 32), [0, 2, 11, 20]
    want = torch.cat([plain(x[:, start:end]) for start, end in itertools.pairwise(ends)], 1)
    assert_near(fast(x, cu_seq_lens_q=torch.tensor(ends, dtype=torch.int32)), want)


@from_release("5.9")
def test_the_cache_goes_on_from_the_last_packed_sequence():
    plain, fast = pair()
    x, ends = torch.randn(1, 21, 32), torch.tensor([0, 11, 18, 20], dtype=torch.int32)
    layer, cache = fast.model.layers[0].linear_attn, DynamicCache(config=fast.config)
    layer(x[:, :20], cache, cu_seq_lens_q=ends)
    assert_near(layer(x[:, 20:], cache), plain.model.layers[0].linear_attn(x[:, 18:])[:, -1:])
