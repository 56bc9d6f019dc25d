#include "indexing/rearrange/rows.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "core/executor.h"
#include "core/sequences.h"

namespace tegula {
namespace {

// Calls function(Bits{}), with the unsigned type of that size.
template <class Function>
void with_bits_of(DType dtype, Function function) {
  switch (size_of(dtype)) {
    case 1: return function(std::uint8_t{});
    case 2: return function(std::uint16_t{});
    case 4: return function(std::uint32_t{});
    default: return function(std::uint64_t{});
  }
}

template <class Bits>
void copy_run(Bits* to, const Bits* from, Index stride, Index count) {
  if (stride == 1) {
    std::copy_n(from, count, to);
  } else if (stride == 0) {
    std::fill_n(to, count, Bits{*from});
  } else {
    for (Index at = 0; at < count; ++at) to[at] = from[at * stride];
  }
}

}  // namespace

void copy_rows(const MatrixView& to, const MatrixView& from) {
  if (to.rows == 0 || to.cols == 0) return;
  with_bits_of(to.dtype, [&]<class Bits>(Bits) {
    auto* target = static_cast<Bits*>(to.data);
    const auto* source = static_cast<const Bits*>(from.data);
    if (to.cols == 1) return copy_run(target, source, from.row_stride, to.rows);
    if (from.row_stride == to.cols * from.col_stride) {
      return copy_run(target, source, from.col_stride, to.rows * to.cols);
    }
    for (Index row = 0; row < to.rows; ++row) {
      copy_run(target + row * to.cols, source + row * from.row_stride, from.col_stride, to.cols);
    }
  });
}

void gather_rows(const MatrixView& to, const MatrixView& from, const Index* sources) {
  with_bits_of(to.dtype, [=]<class Bits>(Bits) {
    static constexpr Bits kZero = 0;
    auto* target = static_cast<Bits*>(to.data);
    const auto* source = static_cast<const Bits*>(from.data);
    const auto start = [&](Index row) {
      return sources[row] == kNoRow ? &kZero : source + sources[row] * from.row_stride;
    };
    if (to.cols == 1) {
      for (Index row = 0; row < to.rows; ++row) target[row] = *start(row);
      return;
    }
    for (Index row = 0; row < to.rows; ++row) {
      copy_run(target + row * to.cols, start(row), sources[row] == kNoRow ? 0 : from.col_stride, to.cols);
    }
  });
}

void gather_found_rows(const MatrixView& to, const MatrixView& from, FunctionRef<void(Range, Index*)> find) {
  if (to.cols == 0) return;
  parallel_ranges(to.rows, ceil_div(kElementsWorthATask, to.cols), [&](Range task) {
    constexpr Index kBlock = 1024;
    std::array<Index, kBlock> sources;
    for (Index first = task.begin; first < task.end; first += kBlock) {
      const Range rows{first, std::min(task.end, first + kBlock)};
      find(rows, sources.data());
      gather_rows(to.row_range(rows), from, sources.data());
    }
  });
}

Segments Segments::from_offsets(const char* op, const TensorView& offsets, Index rows) {
  const Sequences checked(op, offsets, 1, rows, "offsets");
  Segments segments;
  for (Index index = 0; index < checked.count(); ++index) segments.bounds_.push_back(checked[index].tokens.end);
  return segments;
}

Segments Segments::from_lengths(const TensorView& lengths) {
  Segments segments;
  for (Index index = 0; index < lengths.sizes[0]; ++index) {
    segments.bounds_.push_back(segments.rows() + lengths.integer(index));
  }
  return segments;
}

Segments Segments::uniform(Index count, Index length) { return from_lengths({&length, DType::i64, 1, {count}, {0}}); }

void Segments::for_each_piece(Index width, FunctionRef<void(Index, Range)> task) const {
  if (width == 0) return;
  parallel_ranges(rows(), ceil_div(2 * kElementsWorthATask, width), [&](Range some) {
    Index segment = std::ranges::upper_bound(bounds_, some.begin) - bounds_.begin() - 1;
    for (Index row = some.begin; row < some.end; ++segment) {
      const auto [begin, end] = (*this)[segment];
      const Index last = std::min(end, some.end);
      if (last > row) task(segment, {row - begin, last - begin});
      row = last;
    }
  });
}

}  // namespace tegula
