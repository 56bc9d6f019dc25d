#pragma once

// Makes a kernel's tiles smaller by running it in parts. That takes an axis along which no op mixes lanes, and which
// every store has, and that a tensor which is both loaded and stored is so through the same pointers.

#include "triton/ir.h"

namespace tegula::triton {

// An i32: the bit of the part's number that the attribute `bit` names.
inline constexpr std::string_view kPartBit = "tegula.part_bit";

// Halves the longest such axis, if there is one. The parts then differ in this bit of their number.
bool halve_tiles(Module& module, int bit);

}  // namespace tegula::triton
