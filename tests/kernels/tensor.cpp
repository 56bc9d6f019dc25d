#include "tensor.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "reference.h"

namespace tegula {

std::ostream& operator<<(std::ostream& stream, DType dtype) {
  return stream << std::array{"f32", "bf16", "f16", "i32", "i64"}[static_cast<std::size_t>(dtype)];
}

namespace test {
namespace {

// A NaN in each float type.
constexpr std::byte kUnwritten{0xff};

// Starts afresh for each test, so that a failure repeats when the test is run alone.
std::minstd_rand& generator() {
  static std::minstd_rand engine;
  static const testing::TestInfo* owner = nullptr;
  const testing::TestInfo* test = testing::UnitTest::GetInstance()->current_test_info();
  if (std::exchange(owner, test) != test) engine.seed();
  return engine;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, Layout layout) {
  return stream << std::array{"contiguous", "transposed", "padded", "scattered"}[static_cast<std::size_t>(layout)];
}

Tensor Tensor::nans(const Shape& shape, DType dtype, Layout layout) {
  Tensor tensor;
  tensor.dtype = dtype;
  tensor.rank = static_cast<int>(shape.size());
  std::ranges::copy(shape, tensor.sizes.begin());

  Index stride = layout == Layout::scattered ? 2 : 1;
  Index extent = 1;
  for (int place = 0; place < tensor.rank; ++place) {
    const bool swapped = layout == Layout::transposed && tensor.rank > 1 && place < 2;
    const int dim = tensor.rank - 1 - (swapped ? 1 - place : place);
    tensor.strides[dim] = stride;
    extent += std::max<Index>(shape[dim] - 1, 0) * stride;
    stride *= shape[dim] + (layout == Layout::padded && place == 0 ? 3 : 0);
  }
  tensor.memory_ = std::make_shared<std::vector<std::byte>>(extent * size_of(dtype), kUnwritten);
  tensor.data = tensor.memory_->data();
  return tensor;
}

Tensor Tensor::random(const Shape& shape, DType dtype, Layout layout, double low, double high) {
  Tensor tensor = nans(shape, dtype, layout);
  std::vector<double> values(tensor.row_count() * tensor.row_length());
  std::minstd_rand& engine = generator();
  for (double& value : values) value = low + (high - low) * static_cast<double>(engine()) / std::minstd_rand::max();
  tensor.assign(values);
  return tensor;
}

Tensor Tensor::of(const std::vector<double>& values, const Shape& shape, DType dtype, Layout layout) {
  Tensor tensor = nans(shape, dtype, layout);
  tensor.assign(values);
  return tensor;
}

std::vector<Index> Tensor::offsets() const {
  std::vector<Index> offsets(rank > 0 ? 1 : 0);
  for (int dim = 0; dim < rank; ++dim) {
    std::vector<Index> longer;
    longer.reserve(offsets.size() * sizes[dim]);
    for (const Index offset : offsets) {
      for (Index index = 0; index < sizes[dim]; ++index) longer.push_back(offset + index * strides[dim]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

std::vector<double> Tensor::values() const {
  std::vector<double> values;
  for (const Index offset : offsets()) {
    switch (dtype) {
      case DType::f32: values.push_back(static_cast<const float*>(data)[offset]); break;
      case DType::i32: values.push_back(static_cast<const std::int32_t*>(data)[offset]); break;
      case DType::i64: values.push_back(static_cast<double>(static_cast<const std::int64_t*>(data)[offset])); break;
      default: values.push_back(reference::from_half(dtype, static_cast<const std::uint16_t*>(data)[offset]));
    }
  }
  return values;
}

void Tensor::assign(const std::vector<double>& values) {
  std::size_t next = 0;
  for (const Index offset : offsets()) {
    const double value = values.at(next++);
    switch (dtype) {
      case DType::f32: static_cast<float*>(data)[offset] = static_cast<float>(value); break;
      case DType::i32: static_cast<std::int32_t*>(data)[offset] = static_cast<std::int32_t>(value); break;
      case DType::i64: static_cast<std::int64_t*>(data)[offset] = static_cast<std::int64_t>(value); break;
      default: static_cast<std::uint16_t*>(data)[offset] = reference::to_half(dtype, value);
    }
  }
}

bool Tensor::gaps_are_intact() const {
  std::vector<std::byte> bytes = *memory_;
  for (const Index offset : offsets()) std::fill_n(&bytes[offset * size_of(dtype)], size_of(dtype), kUnwritten);
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == kUnwritten; });
}

testing::AssertionResult is_close(const Tensor& actual, const std::vector<double>& expected, double tolerance) {
  const std::vector<double> values = actual.values();
  if (values.size() != expected.size()) {
    return testing::AssertionFailure() << "there are " << values.size() << " elements, not " << expected.size();
  }
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double rounding = reference::ulp(actual.dtype, std::abs(expected[index]) + tolerance) / 2;
    if (std::abs(values[index] - expected[index]) <= tolerance + rounding) continue;
    return testing::AssertionFailure() << "element " << index << " is " << values[index] << ", not " << expected[index];
  }
  if (!actual.gaps_are_intact()) return testing::AssertionFailure() << "memory between the elements was written";
  return testing::AssertionSuccess();
}

std::vector<double> product(const Tensor& a, const Tensor& b) {
  const std::vector<double> left = a.values();
  const std::vector<double> right = b.values();
  const Index depth = a.sizes[1];
  const Index cols = b.sizes[1];
  std::vector<double> result(a.sizes[0] * cols);
  for (Index row = 0; row < a.sizes[0]; ++row) {
    for (Index k = 0; k < depth; ++k) {
      for (Index col = 0; col < cols; ++col) result[row * cols + col] += left[row * depth + k] * right[k * cols + col];
    }
  }
  return result;
}

}  // namespace test
}  // namespace tegula
