#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "core/activation.h"
#include "core/tensor_view.h"

namespace tegula::gemm {

// One dimension of a batch. A stride of 0 repeats a or b.
struct BatchAxis {
  Index size;
  Index a_stride;
  Index b_stride;
  Index c_stride;
};

// Which dimension is cut into groups.
enum class Slicing : std::uint8_t { none, m, k };

// c = activation(a * b * scales + bias), for a [M, K], b [K, N] and c [M, N] with any strides. c has a float type, is
// rounded once, is never read, and overlaps nothing. Floats are summed in fp32, and two int8 operands exactly.
struct Problem {
  MatrixView a;
  MatrixView b;
  MatrixView c;
  // [M, N], so a stride of 0 repeats a row or a column. Null data stands for none.
  MatrixView bias{};
  Activation activation = Activation::none;
  // b.data holds the result of `pack`, or of `quantise` if b is i8 or i4, and b's strides mean nothing.
  bool b_is_packed = false;
  // What was packed is b's transpose.
  bool packed_transposed = false;

  // With these, the matrices above are the first of a batch, whose last axis varies fastest.
  std::span<const BatchAxis> batches{};
  // A sliced problem has a batch item for each group. Item g takes only [ends[g - 1], ends[g]) of that dimension, from
  // 0 on. Rows of c past the last end are not written.
  Slicing slicing = Slicing::none;
  std::span<const Index> ends{};

  // Only for an int8 `a`. Each is like the bias, and multiplies the sums element by element, in this order.
  std::array<MatrixView, 2> scales{};
  // Of a quantised b; see quantised.h.
  Index group_size = 0;

  Index count() const {
    Index count = 1;
    for (const BatchAxis& axis : batches) count *= axis.size;
    return count;
  }

  bool is_empty() const { return c.rows == 0 || c.cols == 0 || count() == 0; }

  // One of the `count` products, on its own.
  Problem item(Index index) const {
    Problem one = *this;
    one.batches = {};
    one.slicing = Slicing::none;
    one.ends = {};
    const auto advance = [](MatrixView& matrix, Index elements) {
      matrix.data = static_cast<std::byte*>(matrix.data) + elements * size_of(matrix.dtype);
    };
    Index rest = index;
    for (auto axis = batches.rbegin(); axis != batches.rend(); rest /= axis->size, ++axis) {
      const Index place = rest % axis->size;
      advance(one.a, place * axis->a_stride);
      advance(one.b, place * axis->b_stride);
      advance(one.c, place * axis->c_stride);
    }
    if (slicing == Slicing::none) return one;
    const Range group{index == 0 ? 0 : ends[index - 1], ends[index]};
    return slicing == Slicing::m ? one.row_range(group) : one.depth_range(group);
  }

  // These are for a single product. All but the first need a b that is not packed.
  Problem row_range(Range rows) const {
    Problem part = *this;
    part.a = a.row_range(rows);
    part.c = c.row_range(rows);
    if (bias.data != nullptr) part.bias = bias.row_range(rows);
    for (MatrixView& scale : part.scales) {
      if (scale.data != nullptr) scale = scale.row_range(rows);
    }
    return part;
  }
  Problem col_range(Range cols) const { return transposed().row_range(cols).transposed(); }
  Problem depth_range(Range depth) const {
    Problem part = *this;
    part.a = a.col_range(depth);
    part.b = b.row_range(depth);
    return part;
  }
  // The same product as c' = b' * a'.
  Problem transposed() const {
    Problem other{b.transposed(), a.transposed(), c.transposed(), bias.transposed(), activation};
    other.scales = {scales[0].transposed(), scales[1].transposed()};
    return other;
  }
};

}  // namespace tegula::gemm
