#pragma once

#include "core/launcher.h"
#include "core/tensor_view.h"

namespace tegula {

// out = |x|. Both have the same type, and the same number of rows of the same length.
struct AbsoluteParams {
  TensorView x;
  TensorView out;
};

TEGULA_API extern const Kernel<AbsoluteParams> absolute;

}  // namespace tegula
