#pragma once

// For operators that move elements without reading them, and so take types that DType has no name for.

#include <torch/csrc/stable/ops.h>

#include <cstdint>

#include "core/scratch.h"
#include "torch/call.h"

namespace tegula::bridge {

inline std::int32_t type_code(const Tensor& tensor) {
  std::int32_t code = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &code));
  return code;
}

inline Index element_bytes(const Tensor& tensor) {
  return static_cast<Index>(aoti_torch_dtype_element_size(type_code(tensor)));
}

inline void expect_type(Call& call, const char* name, const Tensor& tensor, std::int32_t code, const char* type) {
  call.expect_dense(name, tensor);
  if (type_code(tensor) != code) call.refuse(name, type, "another type");
}

inline void expect_movable(Call& call, const char* name, const Tensor& tensor) {
  call.expect_dense(name, tensor);
  if (element_bytes(tensor) > 8) call.refuse(name, "of a type of at most 8 bytes", "a wider one");
}

// Its DType is right for a type that has one, and otherwise tells only the size of an element.
inline TensorView movable_view(const Tensor& tensor) {
  TensorView view = Call::view(tensor);
  for (const DType dtype : {DType::i8, DType::f16, DType::i64}) {
    if (size_of(view.dtype) != size_of(dtype) && size_of(dtype) == element_bytes(tensor)) view.dtype = dtype;
  }
  return view;
}

// For flags and other small tensors, whose loops the compiler vectorises only if it knows the stride.
inline Tensor made_contiguous(const Tensor& tensor) {
  return Call::checking_only() ? tensor : torch::stable::contiguous(tensor);
}

inline Tensor empty_of_type(const Tensor& like, const Shape& shape) {
  if (Call::checking_only()) return Call::empty(shape, DType::f32);
  Tensor tensor = torch::stable::new_empty(like, shape);
  poison_if_asked(tensor.mutable_data_ptr(), tensor.numel() * element_bytes(tensor));
  return tensor;
}

}  // namespace tegula::bridge
