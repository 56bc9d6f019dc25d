"""Serves a Llama, Mistral or Qwen checkpoint with continuous batching on a paged cache.

    python examples/serve.py "Why is the sky blue?" "Name three rivers." --check

Each step takes one token from every request that is decoding, and fills the rest of its budget with pieces of prompts.
A request joins as soon as the cache has room for it, and gives its blocks back when it ends.
"""

import argparse
import collections
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import tegula

BLOCK_SIZE = 16


@dataclass(eq=False)
class Request:
    prompt: list[int]
    most_new_tokens: int
    answer: list[int] = field(default_factory=list)
    blocks: list[int] = field(default_factory=list)
    cached: int = 0
    """How many of its tokens the cache holds."""

    def blocks_needed(self) -> int:
        return -(-(len(self.prompt) + self.most_new_tokens) // BLOCK_SIZE)

    def slot_of(self, position: int) -> int:
        return self.blocks[position // BLOCK_SIZE] * BLOCK_SIZE + position % BLOCK_SIZE


class Server:
    def __init__(self, model: Any, blocks: int = 256, tokens_per_step: int = 128, temperature: float = 0.0) -> None:
        config = model.config
        if config.model_type not in ("llama", "mistral", "qwen2", "qwen3"):
            raise ValueError(f"the model must be a Llama, Mistral, Qwen2 or Qwen3, got {config.model_type}")
        if model.model.rotary_emb.rope_type in ("dynamic", "longrope"):
            raise ValueError("the model's rotary angles must not depend on the length of the batch's longest request")
        self.model, self.tokens_per_step, self.temperature = tegula.accelerate(model), tokens_per_step, temperature
        self.width = model.model.layers[0].self_attn.head_dim
        shape = (config.num_hidden_layers, 2, blocks, config.num_key_value_heads, BLOCK_SIZE, self.width)
        self.caches = torch.empty(shape, dtype=model.dtype)
        self.free_blocks = list(range(blocks))
        ends = model.generation_config.eos_token_id
        self.end_tokens = ends if isinstance(ends, list) else [ends]
        self.waiting: collections.deque[Request] = collections.deque()
        self.running: list[Request] = []

    def submit(self, prompt: list[int], most_new_tokens: int) -> Request:
        """May be called between any two steps."""
        request = Request(prompt, most_new_tokens)
        if not prompt or most_new_tokens < 1 or request.blocks_needed() > self.caches.shape[2]:
            raise ValueError("a request must have a prompt, ask for a token, and fit in the cache")
        self.waiting.append(request)
        return request

    def run(self) -> Iterator[Request]:
        """Yields each request as it ends."""
        while self.waiting or self.running:
            yield from self.step()

    @torch.inference_mode()
    def step(self) -> list[Request]:
        while self.waiting and self.waiting[0].blocks_needed() <= len(self.free_blocks):
            request = self.waiting.popleft()
            request.blocks = [self.free_blocks.pop() for _ in range(request.blocks_needed())]
            self.running.append(request)

        pieces, budget = {}, self.tokens_per_step
        for request in sorted(self.running, key=lambda each: not each.answer):
            if piece := (request.prompt + request.answer)[request.cached : request.cached + budget]:
                pieces[request], budget = piece, budget - len(piece)
        drawn = tegula.sample(self.logits(pieces), temperature=self.temperature).tolist() if pieces else []

        ended = []
        for (request, piece), token in zip(pieces.items(), drawn, strict=True):
            request.cached += len(piece)
            if request.cached < len(request.prompt):
                continue
            request.answer.append(token)
            if token in self.end_tokens or len(request.answer) == request.most_new_tokens:
                self.running.remove(request)
                self.free_blocks += request.blocks
                ended.append(request)
        return ended

    def logits(self, pieces: dict[Request, list[int]]) -> Tensor:
        """Those after each piece. All pieces pass through the model together, packed."""
        places = [(each, each.cached + index) for each, piece in pieces.items() for index in range(len(piece))]
        positions = torch.tensor([position for _, position in places])
        slots = torch.tensor([request.slot_of(position) for request, position in places])
        offsets = torch.tensor([0, *itertools.accumulate(map(len, pieces.values()))])
        lengths = torch.tensor([request.cached + len(piece) for request, piece in pieces.items()])
        tables = torch.nn.utils.rnn.pad_sequence([torch.tensor(request.blocks) for request in pieces], batch_first=True)

        trunk = self.model.model
        x = trunk.embed_tokens(torch.tensor([token for piece in pieces.values() for token in piece]))
        cos, sin = (table[0, :, : self.width // 2] for table in trunk.rotary_emb(x, positions[None]))
        for layer, (k_cache, v_cache) in zip(trunk.layers, self.caches, strict=True):
            attention, normed = layer.self_attn, layer.input_layernorm(x)
            q, k, v = (getattr(attention, f"{name}_proj")(normed).unflatten(1, (-1, self.width)) for name in "qkv")
            if hasattr(attention, "q_norm"):
                q, k = attention.q_norm(q), attention.k_norm(k)
            q, k = tegula.apply_rotary(q, cos, sin), tegula.apply_rotary(k, cos, sin)
            tegula.write_paged_cache(k, v, k_cache, v_cache, slots)
            window = getattr(attention, "sliding_window", getattr(self.model.config, "sliding_window", None)) or 0
            mixed = tegula.paged_attention(
                q, k_cache, v_cache, tables, lengths, cu_seqlens_q=offsets, window_size=(window - 1, -1)
            )
            norm = layer.post_attention_layernorm
            normed, x = tegula.add_rms_norm(
                attention.o_proj(mixed.flatten(1)), x, norm.weight, eps=norm.variance_epsilon
            )
            x = x + layer.mlp(normed)
        logits: Tensor = self.model.lm_head(trunk.norm(x[offsets[1:] - 1]))
        return logits


def greedy_answer(model: Any, request: Request) -> list[int]:
    """What transformers gives for the request alone."""
    ids = torch.tensor([request.prompt])
    options = dict(do_sample=False, repetition_penalty=1.0, max_new_tokens=request.most_new_tokens)
    answer: list[int] = model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, ids.shape[1] :].tolist()
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompts", nargs="+", metavar="PROMPT")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", metavar="NAME_OR_FOLDER")
    parser.add_argument("--tokens", type=int, default=48, help="the most for an answer")
    parser.add_argument("--check", action="store_true", help="compare the answers with those of transformers")
    arguments = parser.parse_args()

    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    server, texts = Server(model), {}
    for text in arguments.prompts:
        chat = [{"role": "user", "content": text}]
        ids = (
            tokenizer.apply_chat_template(chat, add_generation_prompt=True)
            if tokenizer.chat_template
            else tokenizer(text)
        )
        texts[server.submit(ids["input_ids"], arguments.tokens)] = text

    start = time.perf_counter()
    for request in server.run():
        print(f"> {texts[request]}\n{tokenizer.decode(request.answer, skip_special_tokens=True)}\n")
    print(f"{sum(len(request.answer) for request in texts) / (time.perf_counter() - start):.1f} new tokens a second")
    if arguments.check:
        if any(request.answer != greedy_answer(tegula.restore(model), request) for request in texts):
            raise SystemExit("An answer differs from that of transformers.")
        print("Every answer is that of transformers.")


if __name__ == "__main__":
    main()
