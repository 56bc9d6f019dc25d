#include <algorithm>
#include <array>
#include <cstddef>

#include "core/executor.h"
#include "gemm/instances.h"

namespace tegula::gemm {
namespace {

struct Library {
  std::array<Instance, 5> instances;
  Index panel_width;
  void (*pack_panel)(void*, const MatrixView&);
};

const Library& library() {
#define TEGULA_GEMM_LIBRARY(set, ...)                                                                           \
  Library{{set::few_rows_dot, set::few_columns_dot, set::few_rows_axpy, set::blocked_transposed, set::blocked}, \
          set::packed_panel_width,                                                                              \
          set::pack_panel},
  static const PerIsa<Library> libraries = {TEGULA_FOR_EACH_ISA(TEGULA_GEMM_LIBRARY, )};
  return for_active_isa(libraries);
}

}  // namespace

std::span<const Instance> manifest() { return library().instances; }

const Instance& choose(const Problem& problem) {
  for (const Instance& instance : manifest()) {
    if (instance.refusal(problem) == nullptr && instance.suits(problem)) return instance;
  }
  return manifest().back();
}

void run(const Problem& problem) {
  if (problem.c.rows != 0 && problem.c.cols != 0) choose(problem).run(problem);
}

void sum_rows(const MatrixView& c, const MatrixView& b) {
  float one = 1;
  run({{&one, DType::f32, 1, b.rows, 0, 0}, b, c});
}

Index panel_width() { return library().panel_width; }

void pack(void* panels, const MatrixView& b) {
  if (b.rows == 0) return;
  constexpr Index kBytesWorthATask = Index{64} << 10;
  const Index width = panel_width();
  const Index panel_bytes = panel_depth(b.dtype, b.rows) * width * size_of(b.dtype);
  parallel_ranges(ceil_div(b.cols, width), kBytesWorthATask / panel_bytes, [&](Range range) {
    for (Index panel = range.begin; panel < range.end; ++panel) {
      const Range cols{panel * width, std::min(b.cols, (panel + 1) * width)};
      library().pack_panel(static_cast<std::byte*>(panels) + panel * panel_bytes, b.col_range(cols));
    }
  });
}

}  // namespace tegula::gemm
