#pragma once

#include "linear_attention/tri_inv/methods.h"
#include "npu/matrix.h"

namespace tegula::npu {

// As TriInvParams.
struct Inverse {
  static constexpr Index kLargest = 256;

  Matrices m, out;
  Chunks chunks;
  MatrixPart part = MatrixPart::lower;

  AICORE Index matrices() const { return chunks.at_most() * m.inner; }
};

// Substitution, on the vector cores. Strips of columns do not depend on each other.
struct InverseBySweep : Inverse {
  static constexpr const char* kProgram = "linear_attention/tri_inv/ascend_sweep";

  AICORE Index strip() const { return chunks.length <= 64 ? 64 : chunks.length <= 128 ? 32 : 16; }
  AICORE Index strips() const { return pieces_in(out.first.cols, strip()); }
  AICORE Index tasks() const { return matrices() * strips(); }
};

// The other methods, on the cube cores.
struct InverseByProducts : Inverse {
  static constexpr const char* kProgram = "linear_attention/tri_inv/ascend";
  static constexpr int kTile = 64;
  static constexpr int kMaskedLevels = 5;  // those that merge blocks of 2 to 32

  InverseMethod method = InverseMethod::recursive;
  Index steps = 0;
  float scale = 1;
  Workspace workspace{};

  struct Slot {
    Matrix negated;  // -M, or for Newton-Schulz -(I + M)
    Matrix x, other_x, product;
    Matrix identity;
    Matrix levels;  // for each level, side by side, the parts of -M in the diagonal tiles that it merges
  };
  AICORE Slot slot(SlotLayout& layout) const {
    const Index n = chunks.length;
    return {layout.take(n, n), layout.take(n, n),         layout.take(n, n),
            layout.take(n, n), layout.take(kTile, kTile), layout.take(n, Index{kMaskedLevels} * kTile)};
  }
  AICORE Index tasks() const { return matrices(); }
};

}  // namespace tegula::npu
