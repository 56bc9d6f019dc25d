#include <algorithm>
#include <cmath>

#include "core/executor.h"
#include "norm/rms_norm/kernel.h"
#include "simd/math.h"
#include "tile/rows.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

void rms_norm(const RmsNormParams& params) {
  using simd::F32;
  const Index length = params.x.row_length();
  if (length == 0) return;
  const Range cols{0, length};
  const Index rows_at_once = ceil_div(Tile::kStreamingElements, length);

  parallel_ranges(params.x.row_count(), kElementsWorthATask / length, [&](Range task) {
    Scratch scratch;
    const Index height = std::min(rows_at_once, task.size());
    const Tile x = Tile::zeros(scratch, height, length);
    const Tile gate = Tile::zeros(scratch, params.gate ? height : 0, length);
    const Tile out = Tile::uninitialised(scratch, height, length);
    const Tile weight = Tile::zeros(scratch, 1, length);
    if (params.weight) tile::load(weight, params.weight.matrix());
    const float offset = params.weight ? params.weight_offset : 1.0f;
    map_row(weight.data, length, [offset](F32 w) { return w + offset; }, weight.data);

    for (Index first = task.begin; first < task.end; first += height) {
      const Range rows{first, std::min(task.end, first + height)};
      tile::load_rows(x, params.x, rows, cols);
      if (params.gate) tile::load_rows(gate, params.gate, rows, cols);
      for (Index row = 0; row < rows.size(); ++row) {
        const float scale = 1 / std::sqrt(dot_rows(x[row], x[row], length) / static_cast<float>(length) + params.eps);
        if (params.gate) {
          const auto gated = [scale](F32 value, F32 w, F32 g) { return value * scale * w * simd::silu(g); };
          map_row(out[row], length, gated, x[row], weight.data, gate[row]);
        } else {
          map_row(out[row], length, [scale](F32 value, F32 w) { return value * scale * w; }, x[row], weight.data);
        }
      }
      tile::store_rows(params.out, rows, cols, out);
    }
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(rms_norm);
