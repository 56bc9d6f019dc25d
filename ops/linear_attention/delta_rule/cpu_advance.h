#pragma once

#include "linear_attention/delta_rule/cpu_inputs.h"

// Two ways to advance a state [K, head.cols.size()] over some tokens, writing their outputs if the head has queries.
namespace tegula::TEGULA_ISA {

// In matrix products, with no gate or beta for each column.
void advance_by_chunks(const Head& head, Range tokens, const Tile& state);

// One token at a time, for every option. The first token reads `start`, which may be `state`; there must be a token.
void advance_by_tokens(const Head& head, Range tokens, const Tile& start, const Tile& state);

}  // namespace tegula::TEGULA_ISA
