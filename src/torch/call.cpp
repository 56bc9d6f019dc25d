#include "torch/call.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "core/error.h"
#include "core/scratch.h"

namespace tegula::bridge {
namespace {

thread_local bool checking = false;

// Indexed by DType. These codes, unlike ScalarType's conversion, exist for every type that a user may pass.
const std::array<std::int32_t, 7> kDTypeCodes = {
    aoti_torch_dtype_float32(), aoti_torch_dtype_bfloat16(), aoti_torch_dtype_float16(), aoti_torch_dtype_int32(),
    aoti_torch_dtype_int64(),   aoti_torch_dtype_int8(),     aoti_torch_dtype_uint8()};

std::int32_t query(AOTITorchError (*getter)(AtenTensorHandle, std::int32_t*), const Tensor& tensor) {
  std::int32_t value = 0;
  TORCH_ERROR_CODE_CHECK(getter(tensor.get(), &value));
  return value;
}

std::optional<DType> known_dtype(const Tensor& tensor) {
  const auto* found = std::ranges::find(kDTypeCodes, query(aoti_torch_get_dtype, tensor));
  if (found == kDTypeCodes.end()) return std::nullopt;
  return static_cast<DType>(found - kDTypeCodes.begin());
}

const char* dtype_name(const Tensor& tensor) {
  const std::initializer_list<std::pair<std::int32_t, const char*>> names = {
      {aoti_torch_dtype_float32(), "float32"},    {aoti_torch_dtype_bfloat16(), "bfloat16"},
      {aoti_torch_dtype_float16(), "float16"},    {aoti_torch_dtype_float64(), "float64"},
      {aoti_torch_dtype_int8(), "int8"},          {aoti_torch_dtype_uint8(), "uint8"},
      {aoti_torch_dtype_int16(), "int16"},        {aoti_torch_dtype_int32(), "int32"},
      {aoti_torch_dtype_int64(), "int64"},        {aoti_torch_dtype_bool(), "bool"},
      {aoti_torch_dtype_complex64(), "complex64"}};
  for (const auto& [code, name] : names) {
    if (code == query(aoti_torch_get_dtype, tensor)) return name;
  }
  return "another type";
}

void* data_of(const Tensor& tensor) {
  if (checking) return nullptr;
  void* data = const_cast<void*>(tensor.const_data_ptr());
  if (data == nullptr && tensor.numel() > 0) throw std::invalid_argument("tegula: a tensor's storage has been freed");
  return data;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t dim = shape.size(); dim > 1; --dim) {
    strides[dim - 2] = strides[dim - 1] * std::max<Index>(shape[dim - 1], 1);
  }
  return strides;
}

}  // namespace

Shape shape_of(const Tensor& tensor) {
  const auto sizes = tensor.sizes();
  return {sizes.begin(), sizes.end()};
}

std::string to_text(const Shape& shape) {
  std::string text;
  for (const Index size : shape) text.append(text.empty() ? "" : ", ").append(std::to_string(size));
  return '[' + text + ']';
}

void Call::refuse(std::string_view argument, std::string_view requirement, std::string_view got) const {
  tegula::refuse(op_, argument, requirement, got);
}

void Call::expect_dense(const char* name, const Tensor& tensor) {
  if (!tensor.defined()) refuse(name, "a tensor", "None");
  if (query(aoti_torch_get_layout, tensor) != aoti_torch_layout_strided()) refuse(name, "dense", "another layout");
  const std::int32_t type = query(aoti_torch_get_device_type, tensor);
  const bool has_index = type == aoti_torch_device_type_cuda() || type == aoti_torch_device_type_privateuse1();
  const std::pair device{type, has_index ? query(aoti_torch_get_device_index, tensor) : 0};
  if (first_name_ == nullptr) {
    first_name_ = name;
    device_ = device;
  } else if (device != device_) {
    refuse(name, std::string("on the same device as ") + first_name_, "another device");
  }
}

void Call::expect_floats(const char* name, const Tensor& tensor) {
  expect_dense(name, tensor);
  const std::optional<DType> dtype = known_dtype(tensor);
  if (!dtype || !is_float(*dtype)) refuse(name, "float32, bfloat16 or float16", dtype_name(tensor));
}

void Call::expect_floats(const char* name, const OptionalTensor& tensor, const Shape& shape) {
  if (!tensor) return;
  expect_floats(name, *tensor);
  expect_shape(name, *tensor, shape);
}

void Call::expect_integers(const char* name, const Tensor& tensor) {
  expect_dense(name, tensor);
  const std::optional<DType> dtype = known_dtype(tensor);
  if (dtype != DType::i32 && dtype != DType::i64) refuse(name, "int32 or int64", dtype_name(tensor));
}

void Call::expect_int8(const char* name, const Tensor& tensor) {
  expect_dense(name, tensor);
  if (known_dtype(tensor) != DType::i8) refuse(name, "int8", dtype_name(tensor));
}

Index Call::count_sequences(const Tensor& cu_seqlens) {
  expect_integers("cu_seqlens", cu_seqlens);
  expect_layout("cu_seqlens", cu_seqlens, "[N + 1]");
  if (cu_seqlens.size(0) == 0) refuse("cu_seqlens", "[N + 1]", "[0]");
  return cu_seqlens.size(0) - 1;
}

void Call::expect_layout(const char* name, const Tensor& tensor, std::string_view layout) const {
  const Index commas = std::ranges::count(layout, ',');
  const bool fits = layout.starts_with("[...") ? tensor.dim() >= commas : tensor.dim() == commas + 1;
  if (!fits) refuse(name, layout, to_text(shape_of(tensor)));
}

void Call::expect_shape(const char* name, const Tensor& tensor, const Shape& shape) const {
  if (!std::ranges::equal(tensor.sizes(), shape)) refuse(name, "of shape " + to_text(shape), to_text(shape_of(tensor)));
}

void Call::expect_squares(const char* name, const Tensor& tensor) const {
  if (tensor.dim() < 2 || tensor.size(-1) != tensor.size(-2)) refuse(name, "[..., n, n]", to_text(shape_of(tensor)));
}

void Call::expect_no_overlap(const char* name, const Tensor& tensor) const {
  if (tensor.numel() == 0) return;
  std::vector<std::pair<Index, Index>> dims;
  for (Index dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1) dims.emplace_back(tensor.stride(dim), tensor.size(dim));
  }
  std::ranges::sort(dims);
  Index extent = 1;
  for (const auto& [stride, size] : dims) {
    if (stride < extent) refuse(name, "free of elements that share memory", "an expanded or overlapping view");
    extent += stride * (size - 1);
  }
}

Activation Call::activation(const std::optional<std::string>& name,
                            std::initializer_list<std::string_view> choices) const {
  if (!name) return Activation::none;
  if (std::ranges::find(choices, *name) == choices.end()) {
    std::string listed = "one of None";
    for (const std::string_view choice : choices) listed.append(", '").append(choice).append("'");
    refuse("activation", listed, '\'' + *name + '\'');
  }
  if (*name == "relu") return Activation::relu;
  if (*name == "gelu") return Activation::gelu;
  return *name == "gelu_tanh" ? Activation::gelu_tanh : Activation::silu;
}

DType Call::float_type(const char* name, torch::headeronly::ScalarType type) const {
  using Type = torch::headeronly::ScalarType;
  if (type == Type::BFloat16) return DType::bf16;
  if (type == Type::Half) return DType::f16;
  if (type != Type::Float) refuse(name, "float32, bfloat16 or float16", "another type");
  return DType::f32;
}

DType Call::dtype_of(const Tensor& tensor) { return known_dtype(tensor).value_or(DType::f32); }

TensorView Call::view(const OptionalTensor& tensor) {
  if (!tensor) return {};
  TensorView view{data_of(*tensor), dtype_of(*tensor), static_cast<int>(tensor->dim())};
  std::ranges::copy(tensor->sizes(), view.sizes.begin());
  std::ranges::copy(tensor->strides(), view.strides.begin());
  return view;
}

TensorView Call::writable_view(const Tensor& tensor) {
  TensorView writable = view(tensor);
  // This gives a lazily cloned tensor memory of its own.
  if (!checking) writable.data = tensor.mutable_data_ptr();
  return writable;
}

TensorView Call::rows(const OptionalTensor& tensor, int most_dims) {
  return tensor ? merged(*tensor, most_dims, 1) : TensorView{};
}

TensorView Call::matrices(const Tensor& tensor) { return merged(tensor, 1, 2); }

MatrixView Call::first_matrix(const Tensor& tensor) {
  return {data_of(tensor), dtype_of(tensor), tensor.size(-2), tensor.size(-1), tensor.stride(-2), tensor.stride(-1)};
}

Tensor Call::unexpanded(const Tensor& gradient) {
  return !checking && gradient.dim() > 0 && gradient.stride(-1) == 0 ? torch::stable::contiguous(gradient) : gradient;
}

TensorView Call::merged(const Tensor& tensor, int most_dims, std::size_t kept_dims) {
  if (checking) return {};
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  const bool is_empty = tensor.numel() == 0;
  TensorView view{data_of(tensor), dtype_of(tensor), 1, {1}};
  for (std::size_t dim = 0; dim + kept_dims < sizes.size(); ++dim) {
    int last = view.rank - 1;
    if (sizes[dim] == 1) continue;
    if (!is_empty && view.sizes[last] != 1 && view.strides[last] != sizes[dim] * strides[dim]) {
      if (view.rank == most_dims) {
        return merged(copies_.emplace_front(torch::stable::contiguous(tensor)), most_dims, kept_dims);
      }
      last = view.rank++;
      view.sizes[last] = 1;
    }
    view.sizes[last] *= sizes[dim];
    view.strides[last] = strides[dim];
  }
  for (std::size_t from_end = kept_dims; from_end > 0; --from_end) {
    const bool exists = from_end <= sizes.size();
    view.sizes[view.rank] = exists ? sizes[sizes.size() - from_end] : 1;
    view.strides[view.rank++] = exists ? strides[sizes.size() - from_end] : 1;
  }
  return view;
}

std::vector<TensorView> Call::elements(const std::vector<Tensor>& tensors) {
  std::vector<TensorView> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) views.push_back({data_of(tensor), dtype_of(tensor), 1, {1}, {1}});
  const auto sizes = tensors[0].sizes();
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 1) continue;
    const int last = views[0].rank - 1;
    bool merges = true;
    for (std::size_t index = 0; index < views.size() && views[0].sizes[last] != 1; ++index) {
      merges = merges && views[index].strides[last] == sizes[dim] * tensors[index].strides()[dim];
    }
    if (!merges && views[0].rank == TensorView::kMaxRank) {
      std::ranges::transform(tensors, views.begin(), [this](const Tensor& tensor) { return rows(tensor); });
      break;
    }
    for (std::size_t index = 0; index < views.size(); ++index) {
      TensorView& view = views[index];
      if (!merges) view.sizes[view.rank++] = 1;
      view.sizes[view.rank - 1] *= sizes[dim];
      view.strides[view.rank - 1] = tensors[index].strides()[dim];
    }
  }
  return views;
}

Tensor Call::empty(const Shape& shape, DType dtype) { return empty_strided(shape, contiguous_strides(shape), dtype); }

Tensor Call::empty_like_matrices(const Tensor& tensor) {
  const Shape shape = shape_of(tensor);
  Shape strides = contiguous_strides(shape);
  if (tensor.dim() >= 2 && tensor.stride(-2) == 1 && tensor.stride(-1) > 1) {
    strides.end()[-2] = 1;
    strides.back() = std::max<Index>(tensor.size(-2), 1);
  }
  return empty_strided(shape, strides, dtype_of(tensor));
}

Tensor Call::empty_strided(const Shape& shape, const Shape& strides, DType dtype) {
  const OnDevice* device = OnDevice::current();
  const std::int32_t type = checking            ? aoti_torch_device_type_meta()
                            : device != nullptr ? device->type()
                                                : aoti_torch_device_type_cpu();
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(static_cast<Index>(shape.size()), shape.data(), strides.data(),
                               kDTypeCodes[static_cast<std::size_t>(dtype)], type,
                               device != nullptr ? device->index() : 0, &handle) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error("tegula: cannot allocate a result of shape " + to_text(shape));
  }
  Tensor tensor(handle);
  if (checking || !is_poisoning()) return tensor;
  if (device != nullptr) return torch::stable::fill_(tensor, is_float(dtype) ? NAN : -1);
  poison_if_asked(tensor.mutable_data_ptr(), tensor.numel() * size_of(dtype));
  return tensor;
}

OptionalTensor Gradients::next(const OptionalTensor& argument, Allocate* allocate) {
  const bool is_needed = (std::exchange(needed_, needed_ >> 1) & 1) != 0;
  if (!is_needed || !argument) return std::nullopt;
  return list_.emplace_back(allocate != nullptr ? allocate(*argument)
                                                : Call::empty(shape_of(*argument), Call::dtype_of(*argument)));
}

bool Call::checking_only() { return checking; }

CheckingOnly::CheckingOnly() { checking = true; }

CheckingOnly::~CheckingOnly() { checking = false; }

}  // namespace tegula::bridge
