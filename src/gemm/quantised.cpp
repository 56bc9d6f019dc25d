#include "gemm/quantised.h"

#include <atomic>
#include <cstddef>

#include "core/executor.h"
#include "gemm/packers.h"

namespace tegula::gemm {

bool quantise(void* panels, const CodeLayout& layout, const MatrixView& b) {
#define TEGULA_QUANTISE_PANEL(set, ...) set::quantise_panel,
  static constexpr PerIsa<bool (*)(void*, const CodeLayout&, const MatrixView&)> kQuantisers = {
      TEGULA_FOR_EACH_ISA(TEGULA_QUANTISE_PANEL, )};
  if (b.rows == 0) return true;
  std::atomic<bool> is_finite = true;
  parallel_ranges(CodeLayout::count_panels(b.cols), kElementsWorthATask / layout.panel_bytes, [&](Range range) {
    for (Index panel = range.begin; panel < range.end && is_finite; ++panel) {
      const Index first = std::min(b.cols, panel * CodeLayout::kWidth);
      const Index count = std::min(b.cols - first, CodeLayout::kWidth);
      void* to = static_cast<std::byte*>(panels) + panel * layout.panel_bytes;
      if (!for_active_isa(kQuantisers)(to, layout, b.block(0, count > 0 ? first : 0, b.rows, count))) is_finite = false;
    }
  });
  return is_finite;
}

}  // namespace tegula::gemm
