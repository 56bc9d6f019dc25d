#pragma once

// A vector core's loads and stores. They convert between any type in global memory and fp32 blocks, through rings of
// buffers, so the next loads and the last stores overlap the arithmetic. A block is free again as soon as a call
// returns.

#include "npu/flags.h"
#include "npu/vector.h"

namespace tegula::npu {

class Io {
 public:
  AICORE Io() {
    const Line<Ub::kCountLength> counts(Ub::kCounts, 1, Ub::kCountLength);
    auto integers = counts.tile<std::int32_t>();
    pto::TCI<decltype(integers), std::int32_t, 0>(integers, 0);
    order<PIPE_S, PIPE_V>();
    convert(counts.tile(), integers);
  }

  // The matrix is not transposed, and is of a float type, int32 or, for half a block, int64.
  template <int R, int C>
  AICORE void load(Block<R, C>& to, const Matrix& from) {
    to.shaped(from.rows, from.cols);
    switch (from.dtype) {
      case DType::f16: return load_as<half>(to, from);
      case DType::bf16: return load_as<bfloat16_t>(to, from);
      case DType::i32: return load_as<std::int32_t>(to, from);
      case DType::i64: return load_as<std::int64_t>(to, from);
      default: return load_as<float>(to, from);
    }
  }

  // A single column becomes a line.
  template <int N>
  AICORE void load_column(Line<N>& to, const Matrix& from) {
    if (from.stride == 1) return load(to, {from.address, 1, from.rows, from.rows, from.dtype});
    // Each value lands at the start of its own row. Their sums are the way to bring them together.
    static_assert(2 * N * Block<N, 16>::kRowBytes <= kBlockBytes);
    Block<N, 16> rows(Ub::kScratch + kBlockBytes / 2, 0, 0);
    load(rows, from);
    row_sums(to, rows);
  }

  // The matrix has the block's shape, is not transposed, and is of a float type or, for whole numbers, int8.
  template <int R, int C>
  AICORE void store(const Matrix& to, const Block<R, C>& from) {
    switch (to.dtype) {
      case DType::f16: return store_as<half>(to, from);
      case DType::bf16: return store_as<bfloat16_t>(to, from);
      case DType::i8: return store_as<std::int8_t>(to, from);
      default: return store_as<float>(to, from);
    }
  }

 private:
  template <class T, int R, int C>
  AICORE void load_as(const Block<R, C>& to, const Matrix& from) {
    if constexpr (sizeof(T) * R * C <= kBlockBytes) {
      const auto turn = loads_.turn();
      auto staged = ub_tile<T, R, C>(Ub::kLoads + turn.slot * kBlockBytes, to.rows, to.cols);
      auto source = global<T>(from);
      pto::TLOAD(staged, source);
      turn.pass();
      convert(to.tile(), staged);
    }
  }

  template <class T, int R, int C>
  AICORE void store_as(const Matrix& to, const Block<R, C>& from) {
    if constexpr (C * sizeof(T) % 32 == 0) {
      const auto turn = stores_.turn();
      auto staged = ub_tile<T, R, C>(Ub::kStores + turn.slot * kBlockBytes, from.rows, from.cols);
      if constexpr (sizeof(T) == 1) {
        // No chip converts float to int8 at once.
        const auto halves = ub_tile<half, R, C>(Ub::kScratch, from.rows, from.cols);
        convert(halves, from.tile());
        convert(staged, halves);
      } else {
        convert(staged, from.tile());
      }
      turn.pass();
      auto destination = global<T>(to);
      pto::TSTORE(destination, staged);
    }
  }

  template <class To, class From>
  AICORE static void convert(To to, From from) {
    if constexpr (std::is_same_v<To, From>) {
      pto::TMOV(to, from);
    } else if constexpr (std::is_same_v<typename From::DType, float>) {
      // By default A5 would turn what overflows into the largest finite number.
      pto::TCVT(to, from, pto::RoundMode::CAST_RINT, pto::SaturationMode::OFF);
    } else {
      constexpr bool kIsExact = sizeof(typename To::DType) > sizeof(typename From::DType);
      pto::TCVT(to, from, kIsExact ? pto::RoundMode::CAST_NONE : pto::RoundMode::CAST_RINT);
    }
    settle();
  }

  Ring<PIPE_MTE2, PIPE_V, Ub::kLoadSlots> loads_;
  Ring<PIPE_V, PIPE_MTE3, Ub::kStoreSlots> stores_;
};

// In a mixed kernel: this vector core's part of a copy, or of a fill with zeros. `spare` is overwritten.
template <class B>
AICORE inline void copy_own_rows(Io& io, const Matrix& to, const Matrix& from, B& spare) {
  for (const Piece piece : own_pieces<B>(from.rows, from.cols)) {
    io.load(spare, from[piece]);
    io.store(to[piece], spare);
  }
}

template <class B>
AICORE inline void clear_own_rows(Io& io, const Matrix& to, B& spare) {
  for (const Piece piece : own_pieces<B>(to.rows, to.cols)) {
    fill(spare.shaped(piece.rows, piece.cols), 0);
    io.store(to[piece], spare);
  }
}

}  // namespace tegula::npu
