#pragma once

// What the stages' Ascend kernels take. kernel.h has the formulas and the shapes. Gates have one channel.

#include "npu/matrix.h"

namespace tegula::npu {

// Differences of large sums lose digits. So G may come as two terms: an exact one, and the small rest.
struct GateSums {
  Matrices sums;
  Matrices rests{};  // optional
};

struct ChunkCumsum {
  static constexpr const char* kProgram = "linear_attention/delta_stages/ascend_cumsum";
  static constexpr int kStrip = 128;

  Chunks chunks;
  Matrices gates, sums;

  AICORE Index strips() const { return pieces_in(gates.first.cols, kStrip); }
  AICORE Index tasks() const { return chunks.at_most() * gates.inner * strips(); }
};

// The mixed stages. Each takes its operands through the workspace in fp32.
struct ChunkStage {
  static constexpr Index kLongestChunk = 256;
  static constexpr Index kWidestHead = 512;

  Chunks chunks;
  GateSums gates;
  Matrices k;
  Workspace workspace{};

  AICORE Index heads() const { return gates.sums.inner; }
  AICORE Index key_width() const { return k.first.cols; }
};

struct ParallelStage : ChunkStage {
  AICORE Index tasks() const { return chunks.at_most() * heads(); }
};

struct ChunkScores : ParallelStage {
  static constexpr const char* kProgram = "linear_attention/delta_stages/ascend_scores";

  Matrices beta;
  Matrix mask;  // optional
  Matrices scores;

  struct Slot {
    Matrix keys, products;
  };
  AICORE Slot slot(SlotLayout& layout) const {
    return {layout.take(chunks.length, key_width()), layout.take(chunks.length, chunks.length)};
  }
};

struct ChunkWy : ParallelStage {
  static constexpr const char* kProgram = "linear_attention/delta_stages/ascend_wy";

  Matrices v, beta, inverse;
  Matrices w, u;

  struct Slot {
    Matrix inverse, keys, values;
  };
  AICORE Slot slot(SlotLayout& layout) const {
    const Index length = chunks.length;
    return {layout.take(length, length), layout.take(length, key_width()), layout.take(length, v.first.cols)};
  }
};

// A state's columns do not depend on each other, so a task takes a strip of them through a sequence.
struct ChunkStates : ChunkStage {
  static constexpr const char* kProgram = "linear_attention/delta_stages/ascend_states";
  static constexpr int kStrip = 64;

  Matrices w, u;
  Matrices initial_state;  // optional, and may be transposed
  Matrices states, corrected;
  Matrices final_state;  // likewise

  struct Slot {
    Matrix state, w, keys, corrected, known, update;
  };
  AICORE Slot slot(SlotLayout& layout) const {
    const Index length = chunks.length, width = key_width();
    return {layout.take(width, kStrip),  layout.take(length, width),  layout.take(length, width),
            layout.take(length, kStrip), layout.take(length, kStrip), layout.take(width, kStrip)};
  }
  AICORE Index strips() const { return pieces_in(u.first.cols, kStrip); }
  AICORE Index tasks() const { return chunks.sequences * heads() * strips(); }
};

struct ChunkOutput : ParallelStage {
  static constexpr const char* kProgram = "linear_attention/delta_stages/ascend_output";

  Matrices q, corrected, states;
  Matrix mask;  // optional, causal by default
  Matrices out;
  float scale = 1;  // of q

  struct Slot {
    Matrix queries, keys, products, weights, state, values;
  };
  AICORE Slot slot(SlotLayout& layout) const {
    const Index length = chunks.length, width = key_width(), value_width = out.first.cols;
    return {layout.take(length, width),  layout.take(length, width),      layout.take(length, length),
            layout.take(length, length), layout.take(width, value_width), layout.take(length, value_width)};
  }
};

}  // namespace tegula::npu
