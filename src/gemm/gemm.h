#pragma once

// Matrix products. Every way of computing one is an Instance in the manifest, and `run` picks among them.

#include <span>

#include "core/activation.h"
#include "core/api.h"
#include "core/tensor_view.h"

namespace tegula::gemm {

// c = activation(a * b + bias), for a [M, K], b [K, N] and c [M, N], each of any float type and strides. Sums are fp32,
// and c is rounded once. c is never read, and overlaps nothing.
struct Problem {
  MatrixView a;
  MatrixView b;
  MatrixView c;
  // [M, N], so a stride of 0 repeats a row or a column. Null data stands for none.
  MatrixView bias{};
  Activation activation = Activation::none;
  // b.data holds the result of `pack`, and b's strides mean nothing.
  bool b_is_packed = false;
  // What was packed is b's transpose.
  bool packed_transposed = false;

  // The same product as c' = b' * a'. b must not be packed.
  Problem transposed() const { return {b.transposed(), a.transposed(), c.transposed(), bias.transposed(), activation}; }
};

// Instances have no state, so any number of threads may use one at once.
struct Instance {
  const char* name;
  // Why it cannot compute the problem, or null if it can.
  const char* (*refusal)(const Problem&);
  // Whether it is the fastest choice, given that it can and that no earlier instance is.
  bool (*suits)(const Problem&);
  void (*run)(const Problem&);
};

// The instances for the active instruction set. The last computes every problem.
TEGULA_API std::span<const Instance> manifest();
TEGULA_API const Instance& choose(const Problem& problem);
TEGULA_API void run(const Problem& problem);

// c [1, N] = the sum of the rows of b [M, N].
TEGULA_API void sum_rows(const MatrixView& c, const MatrixView& b);

// A packed b is ceil(N / width) panels, one after another, in b's own type. A panel holds `width` columns as rows of
// that length, one for each k, with zeros past N. In bf16 each such row covers two values of k, side by side in each
// column, and an odd K is padded with zeros. The width depends on the instruction set alone.
TEGULA_API Index panel_width();
constexpr Index panel_depth(DType dtype, Index k) { return dtype == DType::bf16 ? round_up(k, 2) : k; }

// Fills `panels` from b [K, N], bit for bit.
TEGULA_API void pack(void* panels, const MatrixView& b);

}  // namespace tegula::gemm
