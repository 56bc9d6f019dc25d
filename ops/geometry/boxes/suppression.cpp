// Only a box that is kept is compared with others, and only with those near it that are still standing.

#include <algorithm>
#include <string>

#include "core/error.h"
#include "core/portable.h"
#include "geometry/boxes/strip_index.h"
#include "geometry/rows.h"

namespace tegula::portable {
namespace {

using geometry::Box;
using geometry::FloatRows;
using geometry::read_boxes;
using geometry::StripIndex;

struct Entry {
  float score;
  std::int32_t row;
};

std::span<const Entry> best_first(Scratch& scratch, const SuppressBoxesParams& params) {
  const FloatRows scores(scratch, params.scores.matrix().transposed());
  auto* entries = scratch.take<Entry>(scores.size());
  for (Index row = 0; row < scores.size(); ++row) {
    if (std::isnan(scores(row, 0))) refuse(params.op, "scores", "free of NaN", "one at index " + std::to_string(row));
    entries[row] = {scores(row, 0), static_cast<std::int32_t>(row)};
  }
  std::sort(entries, entries + scores.size(),
            [](Entry a, Entry b) { return a.score != b.score ? a.score > b.score : a.row < b.row; });
  return {entries, entries + scores.size()};
}

}  // namespace

void suppress_boxes(const SuppressBoxesParams& params) {
  Scratch scratch;
  const std::span<const Entry> order = best_first(scratch, params);
  const Index count = std::ssize(order);
  const std::span<const Box> unordered = read_boxes(scratch, params.boxes.matrix(), params.format);
  auto* boxes = scratch.take<Box>(count);
  for (Index rank = 0; rank < count; ++rank) boxes[rank] = unordered[order[rank].row];
  const StripIndex index(scratch, {boxes, boxes + count});

  const TensorView& labels = params.labels;
  const bool has_float_labels = labels && is_float(labels.dtype);
  const FloatRows float_labels(scratch, has_float_labels ? labels.matrix().transposed() : MatrixView{});
  const auto are_rivals = [&](Index a, Index b) {
    if (has_float_labels) return float_labels(a, 0) == float_labels(b, 0);
    return !labels || labels.integer(a) == labels.integer(b);
  };

  auto* is_dropped = scratch.take<bool>(count);
  std::fill_n(is_dropped, count, false);
  auto* kept = scratch.take<Index>(count);
  Index kept_count = 0;
  for (Index rank = 0; rank < count; ++rank) {
    if (is_dropped[rank]) continue;
    kept[kept_count++] = order[rank].row;
    index.for_each_near(boxes[rank].centre, boxes[rank].reach(), rank + 1, [&](Index worse) {
      if (!is_dropped[worse] && are_rivals(order[rank].row, order[worse].row)) {
        is_dropped[worse] = overlap(boxes[rank], boxes[worse], OverlapOver::both) > params.threshold;
      }
      return true;
    });
  }
  std::copy_n(kept, kept_count, static_cast<Index*>(params.allocate(kept_count).data));
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(suppress_boxes);
