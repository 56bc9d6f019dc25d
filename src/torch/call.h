#pragma once

// What an op.cpp needs from PyTorch: checks with uniform messages, views, outputs and registration. It uses the stable
// ABI alone, so one build serves every torch from 2.10.

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <forward_list>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/activation.h"
#include "core/launcher.h"
#include "core/tensor_view.h"
#include "torch/cuda_call.h"
#include "torch/registration.h"
#ifdef TEGULA_NPU
#include "torch/npu_call.h"
#endif

// PyTorch's Tensor is a hidden type, so the bridge is a static library and each operator library has its own copy.
namespace tegula::bridge {

using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Shape = std::vector<Index>;

Shape shape_of(const Tensor& tensor);
std::string to_text(const Shape& shape);

// One call of an operator. Each check throws, naming the operator and the argument, and skips an absent tensor.
class Call {
 public:
  explicit Call(const char* op) : op_(op) {}

  const char* op() const { return op_; }
  [[noreturn]] void refuse(std::string_view argument, std::string_view requirement, std::string_view got) const;

  // Check that a tensor is dense, on the same device as those before it, and of a type that kernels take.
  void expect_floats(const char* name, const Tensor& tensor);
  void expect_floats(const char* name, const OptionalTensor& tensor, const Shape& shape);
  void expect_integers(const char* name, const Tensor& tensor);
  void expect_int8(const char* name, const Tensor& tensor);
  // The same for a tensor of any type.
  void expect_dense(const char* name, const Tensor& tensor);
  // Checks all but the values of cu_seqlens [N + 1], and returns N.
  Index count_sequences(const Tensor& cu_seqlens);

  // `layout` is as in the docs: "[B, T, H, K]" asks for four dimensions, and "[..., D]" for at least one.
  void expect_layout(const char* name, const Tensor& tensor, std::string_view layout) const;
  void expect_shape(const char* name, const Tensor& tensor, const Shape& shape) const;
  void expect_squares(const char* name, const Tensor& tensor) const;
  // For a tensor that is written in place.
  void expect_no_overlap(const char* name, const Tensor& tensor) const;
  DType float_type(const char* name, torch::headeronly::ScalarType type) const;
  Activation activation(const std::optional<std::string>& name, std::initializer_list<std::string_view> choices) const;

  // For checked tensors of at most TensorView::kMaxRank dimensions. An absent one gives the default view.
  static TensorView view(const OptionalTensor& tensor);
  static TensorView writable_view(const Tensor& tensor);
  // Any number of dimensions, as a list of rows with the leading ones merged into at most `most_dims`. Strides that do
  // not allow it cost a copy, which lives as long as this call.
  TensorView rows(const OptionalTensor& tensor, int most_dims = TensorView::kMaxRank - 1);
  // Likewise as a list of matrices, [count, rows, cols].
  TensorView matrices(const Tensor& tensor);
  // And as a list of elements.
  TensorView flat(const Tensor& tensor) { return merged(tensor, 1, 0); }
  // The last two of any number of dimensions, at index 0 of the others.
  static MatrixView first_matrix(const Tensor& tensor);
  // The gradient of a sum is one number, expanded, which products would gather again for each block. This copies it.
  static Tensor unexpanded(const Tensor& gradient);

  // Tensors of one shape, for elementwise work: the dimensions are merged wherever all of them allow it.
  std::vector<TensorView> elements(const std::vector<Tensor>& tensors);

  static Tensor empty(const Shape& shape, DType dtype);
  static Tensor empty_strided(const Shape& shape, const Shape& strides, DType dtype);
  // Its matrices are transposed if the tensor's are, so that as a gradient it can be accumulated with no copy.
  static Tensor empty_like_matrices(const Tensor& tensor);
  static DType dtype_of(const Tensor& tensor);

  template <class Params>
  static void launch(const Kernel<Params>& kernel, const Params& params) {
    if (checking_only()) return;
    if (CudaCall* gpu = CudaCall::current()) {
      if (kernel.cuda == nullptr) throw std::logic_error(std::string("tegula: no CUDA kernel for ") + kernel.name);
      kernel.cuda(params, *gpu);
    } else {
      kernel(params);
    }
  }

  static bool checking_only();

 private:
  TensorView merged(const Tensor& tensor, int most_dims, std::size_t kept_dims);

  const char* op_;
  const char* first_name_ = nullptr;
  std::pair<std::int32_t, std::int32_t> device_;  // its type and index
  std::forward_list<Tensor> copies_;
};

// What a backward operator returns. Bit i of `needed` asks for the gradient of its i-th differentiable argument.
class Gradients {
 public:
  using Allocate = Tensor(const Tensor& argument);

  explicit Gradients(Index needed) : needed_(needed) {}

  // Call this for each differentiable argument in turn. If its gradient is needed, that is allocated, with its shape
  // and type, and contiguous unless `allocate` is given.
  OptionalTensor next(const OptionalTensor& argument, Allocate* allocate = nullptr);
  const std::vector<Tensor>& list() const { return list_; }

 private:
  Index needed_;
  std::vector<Tensor> list_;
};

// While it lives, this thread's operators check their arguments, touch no data and launch nothing.
class CheckingOnly {
 public:
  CheckingOnly();
  ~CheckingOnly();
  CheckingOnly(const CheckingOnly&) = delete;
  CheckingOnly& operator=(const CheckingOnly&) = delete;
};

// `run` is the function within a CudaCall or an NpuCall. Only one whose first argument is a tensor has a `boxed` form.
template <class Scope, auto Function>
struct Within {
  static constexpr std::nullptr_t boxed = nullptr;
};

template <class Scope, class Result, class... Args, Result (*Function)(const Tensor&, Args...)>
struct Within<Scope, Function> {
  static Result run(const Tensor& first, Args... args) {
    const Scope scope(first);
    return Function(first, std::forward<Args>(args)...);
  }
  static constexpr auto boxed = TORCH_BOX(run);
};

template <auto Function>
struct Checker;

template <class Result, class... Args, Result (*Function)(Args...)>
struct Checker<Function> {
  static void check(Args... args) {
    const CheckingOnly scope;
    Function(std::forward<Args>(args)...);
  }
};

}  // namespace tegula::bridge

// Registers the function `name`. `signature` is its schema without the name: "(Tensor x) -> Tensor".
#define TEGULA_OPERATOR(name, signature) TEGULA_REGISTER(name, signature, nullptr)

// The same, for a function that launches only kernels that have a TEGULA_CUDA_KERNEL.
#ifdef TEGULA_CUDA
#define TEGULA_CUDA_OPERATOR(name, signature) \
  TEGULA_REGISTER(name, signature, (::tegula::bridge::Within<::tegula::bridge::CudaCall, name>::boxed))
#else
#define TEGULA_CUDA_OPERATOR TEGULA_OPERATOR
#endif

// In a library with Ascend kernels every operator takes NPU tensors, and one with no kernel then declines.
#ifdef TEGULA_NPU
#define TEGULA_ON_NPU(name) ::tegula::bridge::Within<::tegula::bridge::NpuCall, name>::boxed
#else
#define TEGULA_ON_NPU(name) nullptr
#endif

#define TEGULA_REGISTER(name, signature, on_cuda)                                                                      \
  const ::tegula::bridge::Registration name##_registration(#name, signature, TORCH_BOX(name),                          \
                                                           TORCH_BOX(::tegula::bridge::Checker<name>::check), on_cuda, \
                                                           TEGULA_ON_NPU(name))
