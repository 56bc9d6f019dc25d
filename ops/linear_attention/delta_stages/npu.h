#pragma once

#include <string>

#include "linear_attention/delta_stages/ascend.h"
#include "npu/queue.h"

namespace tegula::npu {

// The workspace grows with these.
inline void expect_narrow_heads(const char* name, const TensorView& tensor) {
  if (tensor.row_length() <= ChunkStage::kWidestHead) return;
  decline(name, "at most " + std::to_string(ChunkStage::kWidestHead) + " wide", std::to_string(tensor.row_length()));
}

}  // namespace tegula::npu
