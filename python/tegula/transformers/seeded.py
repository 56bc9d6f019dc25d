"""Language models with seeded weights, which let `tegula demo` run with no download."""

from typing import Any

import torch
from torch import Tensor, nn

import tegula

# The layer sizes of Qwen3.5-0.8B, with fewer layers and a smaller vocabulary.
VOCABULARY, WIDTH, MLP_WIDTH, HEADS, HEAD_WIDTH, LAYERS = 8192, 1024, 3584, 16, 128, 4


def seeded_prompt(tokens: int) -> Tensor:
    return torch.randint(VOCABULARY, (1, tokens), generator=torch.Generator().manual_seed(0))


def seeded_qwen(dtype: torch.dtype) -> Any:
    """Three gated-delta layers and one attention layer."""
    from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

    config = Qwen3_5TextConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=MLP_WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=8,
        num_key_value_heads=2,
        head_dim=256,
        linear_num_key_heads=HEADS,
        linear_num_value_heads=HEADS,
        linear_key_head_dim=HEAD_WIDTH,
        linear_value_head_dim=HEAD_WIDTH,
    )
    torch.manual_seed(0)
    model: nn.Module = Qwen3_5ForCausalLM(config)
    return model.to(dtype).eval()


def seeded_stack(dtype: torch.dtype) -> "DeltaStack":
    torch.manual_seed(0)
    return DeltaStack().to(dtype).eval()


class DeltaBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.inward = nn.Linear(WIDTH, HEADS * (3 * HEAD_WIDTH + 2), bias=False)
        self.outward = nn.Linear(HEADS * HEAD_WIDTH, WIDTH, bias=False)
        self.mlp = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, MLP_WIDTH), nn.SiLU(), nn.Linear(MLP_WIDTH, WIDTH))

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        heads = self.inward(self.norm(x)).unflatten(-1, (HEADS, -1))
        q, k, v = heads[..., 2:].chunk(3, -1)
        g, beta = -0.1 * heads[..., 0].sigmoid(), heads[..., 1].sigmoid()
        rule = tegula.fused_recurrent_gated_delta_rule if x.shape[1] == 1 else tegula.chunk_gated_delta_rule
        out, state = rule(
            q, k, v, g=g, beta=beta, initial_state=state, output_final_state=True, use_qk_l2norm_in_kernel=True
        )
        x = x + self.outward(out.flatten(2))
        return x + self.mlp(x), state


class DeltaStack(nn.Module):
    """A gated-delta model that needs nothing but torch.nn and the delta rule."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(DeltaBlock() for _ in range(LAYERS))
        self.head = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False))

    def forward(self, ids: Tensor, states: dict[int, Tensor | None]) -> Tensor:
        """Returns the next token's logits, and brings each block's state up to date."""
        x = self.embedding(ids)
        for index, block in enumerate(self.blocks):
            x, states[index] = block(x, states.get(index))
        logits: Tensor = self.head(x[:, -1])
        return logits
