#pragma once

// What turns products into scores.

#include "attention/attend/group.h"

namespace tegula::TEGULA_ISA {

enum class Bias : std::uint8_t { none, some, hides_all };

// Unless there is none, fills `bias` [rows, keys] from the windows, the slopes and the mask. Hidden keys get -infinity.
Bias fill_bias(const Tile& bias, const Group& group, Range rows, Range keys);

// Scales and caps products in place, and adds the bias unless it is null. Both tiles may be transposed.
void finish_scores(const Tile& products, const Tile* bias, const AttentionParams& params);

}  // namespace tegula::TEGULA_ISA
