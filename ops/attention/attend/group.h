#pragma once

// Where the queries and keys of a call lie.

#include <algorithm>
#include <array>
#include <vector>

#include "attention/attend/kernel.h"
#include "core/sequences.h"
#include "tile/tile.h"

namespace tegula {

struct AttendedSequence {
  Index number;
  Span queries;
  Span keys;  // in a paged cache, from 0 to the context's length
};

// Refuses bad offsets and lengths, and any block id that would be read.
std::vector<AttendedSequence> list_sequences(const AttentionParams& params);

inline constexpr Index kKeysAtOnce = 96;

constexpr Range block_from(Index key, Range keys) { return {key, std::min(key + kKeysAtOnce, keys.end)}; }

// Some keys or values, by the address of each, so that kernels need not know of pages.
struct KeyRows {
  // Past `count`, the last address is repeated.
  std::array<const std::byte*, kKeysAtOnce> rows;
  std::array<float, kKeysAtOnce> scales;  // for int8; 0 past `count`
  Index count;
  Index width;
  Index stride;
  DType dtype;
};

// The query heads of one sequence that share a key head. Its rows go token by token, and within a token head by head.
class Group {
 public:
  Group(const AttentionParams& params, const AttendedSequence& sequence, Index key_head);

  const AttentionParams& params() const { return params_; }
  Index row_count() const { return sequence_.queries.tokens.size() * heads_; }
  // Among the keys. It may lie before the first.
  Index place_of(Index row) const;
  // The keys in the windows of any of these rows, and of all of them.
  Range keys_of_any(Range rows) const;
  Range keys_of_all(Range rows) const;
  float slope_of(Index row) const;

  // Each lists the group's rows, for TensorView::row_run.
  TensorView queries() const { return rows_of(params_.q, sequence_.queries); }
  TensorView out() const { return rows_of(params_.out, sequence_.queries); }
  TensorView lse() const { return rows_of(params_.lse.unsqueezed(3), sequence_.queries); }
  TensorView mask() const;

  void locate(KeyRows& keys, KeyRows& values, Range range) const;

 private:
  TensorView rows_of(const TensorView& tensor, const Span& span) const;
  Range window(Index first_row, Index last_row) const;
  void locate(KeyRows& target, const TensorView& tensor, const TensorView& scales, Range range) const;

  const AttentionParams& params_;
  const AttendedSequence& sequence_;
  Index key_head_;
  Index heads_;
};

// Calls visit(matrix, the part of the tile that it matches) for runs of these rows of a tensor.
template <class Visit>
void for_each_run(const TensorView& tensor, Range rows, const Tile& tile, Visit visit) {
  for (Index done = 0; done < rows.size();) {
    const MatrixView run = tensor.row_run({rows.begin + done, rows.end});
    visit(run, tile.row_range({done, done + run.rows}));
    done += run.rows;
  }
}

}  // namespace tegula
