#include "npu/queue.h"

#include <limits>
#include <map>
#include <memory>
#include <numeric>
#include <stdexcept>

#include "core/sequences.h"

namespace tegula::npu {
namespace {

constexpr int kRank = 4;

std::map<std::string_view, Queue::Launcher>& launchers() {
  static std::map<std::string_view, Queue::Launcher> all;
  return all;
}

// A transfer copies runs of elements, and skips forwards from one to the next.
bool lies_in_rows(const MatrixView& matrix) {
  return (matrix.cols <= 1 || matrix.col_stride == 1) && (matrix.rows <= 1 || matrix.row_stride >= matrix.cols);
}

Index bytes_spanned(const TensorView& view) {
  Index last = 0;
  for (int dim = 0; dim < view.rank; ++dim) {
    if (view.sizes[dim] == 0) return 0;
    last += (view.sizes[dim] - 1) * view.strides[dim];
  }
  return (last + 1) * size_of(view.dtype);
}

}  // namespace

// python/tegula/_npu.py knows these errors by their first word.
void decline(std::string_view argument, std::string_view requirement, std::string_view got) {
  std::string message = "Ascend: ";
  message.append(argument).append(" must be ").append(requirement).append(" on Ascend, got ").append(got);
  throw std::runtime_error(message);
}

const char* name_of(DType dtype) {
  return std::array{"float32", "bfloat16", "float16", "int32", "int64", "int8", "int4"}[static_cast<int>(dtype)];
}

bool Queue::add_launcher(const char* kernel, Launcher launcher) { return launchers().emplace(kernel, launcher).second; }

void Queue::launch(std::string_view kernel, const void* params) {
  const auto found = launchers().find(kernel);
  if (found == launchers().end())
    throw std::runtime_error("Ascend: there is no Ascend kernel for " + std::string(kernel));
  const auto forget = [this](const void* /*params*/) { regions_.clear(), release_bytes(); };
  const std::unique_ptr<const void, decltype(forget)> scope(params, forget);
  found->second(params, *this);
}

Matrices Queue::matrices(const char* name, const TensorView& view, Layouts layouts) {
  if (!view) return {};
  if (view.rank > kRank) decline(name, "contiguous", "strides that leave " + std::to_string(view.rank) + " dimensions");
  TensorView whole = view;
  while (whole.rank < kRank) whole = whole.unsqueezed(0);
  const MatrixView first = whole.matrix_at(0, 0);
  const Index bytes = bytes_spanned(whole);
  const bool is_transposed = bytes > 0 && !lies_in_rows(first);
  if (is_transposed && (layouts == Layouts::rows || !lies_in_rows(first.transposed()))) {
    decline(name, "contiguous",
            "the strides [" + std::to_string(first.row_stride) + ", " + std::to_string(first.col_stride) + ']');
  }
  // The vendor's transfers keep a stride in an int.
  const Index stride = is_transposed ? first.col_stride : first.rows > 1 ? first.row_stride : 0;
  if (bytes > 0 && stride * size_of(view.dtype) > std::numeric_limits<std::int32_t>::max()) {
    decline(name, "of rows less than 2 GiB apart", "a stride of " + std::to_string(stride));
  }
  if (bytes > 0) regions_.push_back({name, view.data, bytes});
  const Matrix matrix{reinterpret_cast<std::uint64_t>(view.data),
                      first.rows,
                      first.cols,
                      is_transposed ? first.col_stride : first.row_stride,
                      view.dtype,
                      is_transposed,
                      true};
  return {matrix, whole.sizes[0], whole.sizes[1], whole.strides[0], whole.strides[1]};
}

std::vector<Matrices> Queue::rows_alike(std::initializer_list<std::pair<const char*, TensorView>> tensors) {
  const TensorView* finest = &tensors.begin()->second;
  for (const auto& [name, view] : tensors) {
    if (view.rank > finest->rank) finest = &view;
  }
  std::vector<Matrices> all;
  for (auto [name, view] : tensors) {
    if (view.rank == 2) {
      for (int dim = 0; dim + 2 < finest->rank; ++dim) {
        view = view.unflattened(dim, finest->sizes[dim], view.sizes[dim] / std::max<Index>(finest->sizes[dim], 1));
      }
    }
    if (view &&
        !std::equal(&view.sizes[0], &view.sizes[view.rank - 1], &finest->sizes[0], &finest->sizes[finest->rank - 1])) {
      decline(name, "contiguous", "strides unlike those of the other arguments");
    }
    all.push_back(matrices(name, view));
  }
  return all;
}

Chunks Queue::chunks(const char* op, const TensorView& cu_seqlens, const TensorView& like, Index length) {
  const Index tokens = like.sizes[2];
  if (can_read_values()) Sequences(op, cu_seqlens, like.sizes[0], tokens);  // NOLINT(bugprone-unused-raii): it checks
  return {matrix("cu_seqlens", cu_seqlens), cu_seqlens ? cu_seqlens.sizes[0] - 1 : like.sizes[0], tokens,
          std::clamp<Index>(length, 1, std::max<Index>(tokens, 1))};
}

TensorView Queue::take(DType dtype, std::initializer_list<Index> sizes) {
  const Index bytes = std::accumulate(sizes.begin(), sizes.end(), size_of(dtype), std::multiplies());
  void* data = bytes > 0 ? take_bytes(bytes) : nullptr;
  if (bytes > 0) regions_.push_back({"the workspace", data, bytes});
  return TensorView::contiguous(data, dtype, sizes);
}

}  // namespace tegula::npu
