#include "gemm/gemm.h"

#include <algorithm>
#include <cstddef>

#include "core/executor.h"
#include "gemm/packers.h"
#include "gemm/tuning.h"

namespace tegula::gemm {

const Instance& choose(const Problem& problem) {
  const Instance* winner = tuned_choice(problem);
  return winner != nullptr ? *winner : untuned_choice(problem);
}

void run(const Problem& problem) { choose(problem).run(problem); }

void sum_rows(const MatrixView& c, const MatrixView& b) {
  float one = 1;
  run({{&one, DType::f32, 1, b.rows, 0, 0}, b, c});
}

Index panel_width() {
#define TEGULA_PANEL_WIDTH(set, ...) &set::packed_panel_width,
  static constexpr PerIsa<const Index*> kWidths = {TEGULA_FOR_EACH_ISA(TEGULA_PANEL_WIDTH, )};
  return *for_active_isa(kWidths);
}

void pack(void* panels, const MatrixView& b) {
#define TEGULA_PACK_PANEL(set, ...) set::pack_panel,
  static constexpr PerIsa<void (*)(void*, const MatrixView&)> kPackers = {TEGULA_FOR_EACH_ISA(TEGULA_PACK_PANEL, )};
  if (b.rows == 0) return;
  constexpr Index kBytesWorthATask = Index{64} << 10;
  const Index width = panel_width();
  const Index panel_bytes = panel_depth(b.dtype, b.rows) * width * size_of(b.dtype);
  parallel_ranges(ceil_div(b.cols, width), kBytesWorthATask / panel_bytes, [&](Range range) {
    for (Index panel = range.begin; panel < range.end; ++panel) {
      const Range cols{panel * width, std::min(b.cols, (panel + 1) * width)};
      for_active_isa(kPackers)(static_cast<std::byte*>(panels) + panel * panel_bytes, b.col_range(cols));
    }
  });
}

}  // namespace tegula::gemm
