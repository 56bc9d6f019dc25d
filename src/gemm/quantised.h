#pragma once

// Weights quantised to int8 or int4, for products whose other operand stays float. The layout is the same on every CPU.
//
// A weight is scale * (code - zero / 16). Each group of neighbours along the depth has its own scale and zero. A scale
// has 16 significant bits and the bracket has 8, so the bracket is exact in bf16 and the weight in fp32.
//
// b [K, N] lies as panels of 16 columns, a multiple of four of them, with zeros past N. A panel is its groups in order,
// of which the last may be short. A group is a header and then its steps:
//   header  a word for each column: the scale as an fp32, whose low byte holds the zero instead
//   step    eight values of k, padded with codes of 0 at the end of a group
//           in int8, eight rows of a signed byte for each column; the zero is 0
//           in int4, a word for each column, with eight unsigned codes from its low end up

#include <algorithm>

#include "core/api.h"
#include "core/tensor_view.h"

namespace tegula::gemm {

class CodeLayout {
 public:
  static constexpr Index kWidth = 16;
  static constexpr Index kBundle = 4 * kWidth;
  static constexpr Index kStep = 8;
  static constexpr Index kHeaderBytes = 4 * kWidth;

  static constexpr Index step_bytes(DType dtype) { return dtype == DType::i4 ? kStep * kWidth / 2 : kStep * kWidth; }
  static constexpr Index count_panels(Index cols) { return round_up(cols, kBundle) / kWidth; }

  // A group size of 0 stands for the whole depth.
  CodeLayout(DType dtype, Index depth, Index group_size)
      : dtype(dtype),
        depth(depth),
        group_size(group_size > 0 && group_size < depth ? group_size : std::max<Index>(depth, 1)),
        groups(ceil_div(depth, this->group_size)),
        group_steps(ceil_div(this->group_size, kStep)),
        steps(depth / this->group_size * group_steps + ceil_div(depth % this->group_size, kStep)),
        group_bytes(kHeaderBytes + group_steps * step_bytes(dtype)),
        panel_bytes(groups * kHeaderBytes + steps * step_bytes(dtype)) {}

  Range group(Index number) const { return {number * group_size, std::min(depth, (number + 1) * group_size)}; }

  const DType dtype;
  const Index depth;
  const Index group_size;
  const Index groups;
  const Index group_steps;  // of a whole group
  const Index steps;        // of a panel
  const Index group_bytes;
  const Index panel_bytes;
};

// Fills the panels from a float b [K, N], with the same bits on every CPU. Returns whether all of b is finite; if not,
// the panels mean nothing.
TEGULA_API bool quantise(void* panels, const CodeLayout& layout, const MatrixView& b);

}  // namespace tegula::gemm
