#pragma once

#include "torch/call.h"

namespace tegula::bridge {

// A paged cache holds floats, or else int8 with a scale for each row.
inline void check_cache(Call& call, const char* name, const Tensor& cache, const char* scale_name,
                        const OptionalTensor& scale) {
  call.expect_dense(name, cache);
  const bool is_quantised = Call::dtype_of(cache) == DType::i8;
  if (!is_quantised) call.expect_floats(name, cache);
  call.expect_layout(name, cache, "[blocks, H, block_size, D]");
  if (is_quantised != scale.has_value()) {
    call.refuse(scale_name, is_quantised ? "given for an int8 cache" : "None for a cache of floats",
                is_quantised ? "None" : "a tensor");
  }
  call.expect_floats(scale_name, scale, {cache.size(0), cache.size(1), cache.size(2)});
}

}  // namespace tegula::bridge
