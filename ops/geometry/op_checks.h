#pragma once

// What the op.cpp files of this family share.

#include <string>

#include "core/number_text.h"
#include "geometry/rows.h"
#include "torch/call.h"

namespace tegula::bridge {

// Floats in this layout, such as "[N, 7]", with `least` to `most` in a row.
inline void expect_rows(Call& call, const char* name, const Tensor& tensor, std::string_view layout, Index least,
                        Index most) {
  call.expect_floats(name, tensor);
  call.expect_layout(name, tensor, layout);
  if (tensor.size(-1) < least || tensor.size(-1) > most) call.refuse(name, layout, to_text(shape_of(tensor)));
  if (tensor.dim() > 1 && tensor.size(-2) > geometry::kMostRows) {
    call.refuse(name, "of fewer than 2^31 rows", to_text(shape_of(tensor)));
  }
}

inline void expect_count(const Call& call, const char* name, Index count, Index least,
                         Index most = geometry::kMostRows) {
  if (count < least || count > most) call.refuse(name, "in " + to_text({least, most}), std::to_string(count));
}

}  // namespace tegula::bridge
