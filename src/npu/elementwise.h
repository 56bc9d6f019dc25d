#pragma once

// What the elementwise kernels take. npu/map.h is their skeleton.

#include "core/activation.h"
#include "npu/matrix.h"

namespace tegula::npu {

// out = function(x) * factor
struct Elementwise {
  Matrices x;
  Matrices factor;  // optional
  Matrices out;
  Activation activation = Activation::none;

  AICORE bool has_long_rows() const { return out.first.rows == 1 || out.first.cols >= 2048; }
  AICORE Pieces pieces() const {
    return {out.first.rows, out.first.cols, has_long_rows() ? 1 : 16, has_long_rows() ? 4096 : 256};
  }
  AICORE Index tasks() const { return out.count() * pieces().count(); }
};

}  // namespace tegula::npu
