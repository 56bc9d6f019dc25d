#pragma once

#include "linear_attention/delta_rule/cpu_inputs.h"

// Two ways to advance a state [K, head.width] over some tokens, writing their outputs if the head wants them.
namespace tegula::TEGULA_ISA {

// In matrix products, for a scalar gate and beta.
void advance_by_chunks(const Head& head, Range tokens, const Tile& state);

// One token at a time, for every option. The first token reads `start`, which may be `state`; there must be a token.
void advance_by_tokens(const Head& head, Range tokens, const Tile& start, const Tile& state);

}  // namespace tegula::TEGULA_ISA
