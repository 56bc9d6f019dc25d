#pragma once

// A cube core's products, of matrices in global memory: through L1 and L0, with two buffers at each level.

#include "npu/flags.h"

namespace tegula::npu {

// It computes M x N results at a time. L1 holds K terms of each, and L0 holds K0.
template <class T, int M, int N, int K, int K0>
class Cube {
  using Total = std::conditional_t<sizeof(T) == 1, std::int32_t, float>;

  static constexpr int kL1Bytes = sizeof(T) * (M + N) * K, kL0Bytes = 32 * kKiB, kL0cBytes = sizeof(Total) * M * N;
  static constexpr int kL0cCapacity = (kIsA5 ? 256 : 128) * kKiB;
  static_assert(2 * kL1Bytes <= 512 * kKiB && most(M, N) * K0 * sizeof(T) <= kL0Bytes && kL0cBytes <= kL0cCapacity,
                "these tiles do not fit in the cube core's buffers");
  using Totals = Ring<PIPE_M, PIPE_FIX, 2 * kL0cBytes <= kL0cCapacity ? 2 : 1>;

 public:
  static constexpr int kRows = M, kCols = N, kDepth = K;

  // One tile of results: any number of calls of `add`, and then one of `store`.
  class Sum {
   public:
    AICORE explicit Sum(Cube& cube) : cube_(cube), turn_(cube.totals_) {}

    // a is at most M x any, and b any x N. Either may be transposed.
    AICORE void add(const Matrix& a, const Matrix& b) {
      for (Index first = 0; first < a.cols; first += K) {
        const Index depth = least(K, a.cols - first);
        add_block(a.col_range(first, depth), b.row_range(first, depth));
      }
    }

    // c is not transposed. Floats are rounded to its type.
    AICORE void store(const Matrix& c) {
      if (is_empty_) add_block({}, {});
      turn_.pass();
      if constexpr (sizeof(T) > 1) {
        if (c.dtype == DType::f16) return store_as<half>(c);
        if (c.dtype == DType::bf16) return store_as<bfloat16_t>(c);
      }
      store_as<Total>(c);
    }

   private:
    // The tiles in L0 always have their whole shape, because their layout follows it. So the last step's missing terms
    // must be zeros. Missing rows and columns only spoil results that are not stored.
    AICORE void add_block(const Matrix& a, const Matrix& b) {
      const auto turn = cube_.blocks_.turn();
      const int a_address = turn.slot * kL1Bytes, b_address = a_address + sizeof(T) * M * K;
      const bool is_ragged = a.cols == 0 || (a.cols < K && a.cols % K0 != 0);
      load<M, K>(a_address, a, is_ragged);
      load<K, N>(b_address, b, is_ragged);
      turn.pass();
      for (int term = 0; term == 0 || term < a.cols; term += K0) {
        if (term + K0 <= K) {
          step<K0>(a_address, a.is_transposed, b_address, b.is_transposed, term);
        } else if constexpr (K % K0 != 0) {
          step<K % K0>(a_address, a.is_transposed, b_address, b.is_transposed, term);
        }
      }
    }

    template <int Depth>
    AICORE void step(int a_address, bool is_a_transposed, int b_address, bool is_b_transposed, int term) {
      const auto turn = cube_.steps_.turn();
      pto::TileLeft<T, M, Depth> left;
      pto::TileRight<T, Depth, N> right;
      pto::TileAcc<Total, M, N> totals;
      pto::TASSIGN(left, turn.slot * kL0Bytes);
      pto::TASSIGN(right, turn.slot * kL0Bytes);
      pto::TASSIGN(totals, turn_.slot * kL0cBytes);
      extract<M, K>(left, a_address, is_a_transposed, 0, term);
      extract<K, N>(right, b_address, is_b_transposed, term, 0);
      turn.pass();
      if (is_empty_) {
        pto::TMATMUL(totals, left, right);
      } else {
        pto::TMATMUL_ACC(totals, totals, left, right);
      }
      // So small a product may not have landed when the next one starts.
      if constexpr (M / 16 * (N / 16) < 10) pipe_barrier(PIPE_M);
      is_empty_ = false;
    }

    template <class Element>
    AICORE void store_as(const Matrix& c) {
      pto::TileAcc<Total, M, N, pto::DYNAMIC, pto::DYNAMIC> totals(c.rows, c.cols);
      pto::TASSIGN(totals, turn_.slot * kL0cBytes);
      auto destination = global<Element>(c);
      pto::TSTORE(destination, totals);
    }

    Cube& cube_;
    typename Totals::Turn turn_;
    bool is_empty_ = true;
  };

  AICORE Sum sum() { return Sum(*this); }
  AICORE static Pieces tiles_of(const Matrix& c) { return {c.rows, c.cols, M, N}; }

  // c = a b + next_a next_b, of any sizes.
  AICORE void multiply(const Matrix& c, const Matrix& a, const Matrix& b, const Matrix& next_a = {},
                       const Matrix& next_b = {}) {
    for (const Piece tile : tiles_of(c)) {
      Sum total(*this);
      total.add(a.row_range(tile.row, tile.rows), b.col_range(tile.col, tile.cols));
      total.add(next_a.row_range(tile.row, tile.rows), next_b.col_range(tile.col, tile.cols));
      total.store(c[tile]);
    }
  }

  // Before a product reads an earlier one.
  AICORE static void await_stores() { order<PIPE_FIX, PIPE_MTE2>(); }

 private:
  static constexpr Index kLongestStride = 65535;  // of a load that makes fractals

  template <int R, int C, int ValidRows = R, int ValidCols = C>
  using Nz =
      pto::Tile<pto::TileType::Mat, T, R, C, pto::BLayout::ColMajor, ValidRows, ValidCols, pto::SLayout::RowMajor>;
  template <int R, int C>
  using Zn = pto::Tile<pto::TileType::Mat, T, R, C, pto::BLayout::RowMajor, R, C, pto::SLayout::ColMajor>;

  // A transposed matrix is loaded as it lies. Its fractals are those of the matrix itself in the other order.
  template <int R, int C>
  AICORE static void load(int address, const Matrix& from, bool clears) {
    if (clears) {
      Nz<R, C> whole;
      pto::TASSIGN(whole, address);
      pto::TEXPANDS(whole, T(0));
      pipe_barrier(PIPE_MTE2);
    }
    from.is_transposed ? load_rows<C, R>(address, from.transposed()) : load_rows<R, C>(address, from);
  }

  template <int R, int C>
  AICORE static void load_rows(int address, const Matrix& from) {
    const Index height = from.stride > kLongestStride ? 1 : from.rows;
    for (Index row = 0; row < from.rows; row += height) {
      Nz<R, C, pto::DYNAMIC, pto::DYNAMIC> tile(height, from.cols);
      pto::TASSIGN(tile, address + 32 * row);
      auto source = global<T>(from.row_range(row, height));
      pto::TLOAD(tile, source);
    }
  }

  template <int R, int C, class To>
  AICORE static void extract(To& to, int address, bool is_transposed, int row, int col) {
    is_transposed ? extract_from<Zn<R, C>>(to, address, row, col) : extract_from<Nz<R, C>>(to, address, row, col);
  }

  template <class From, class To>
  AICORE static void extract_from(To& to, int address, int row, int col) {
    From from;
    pto::TASSIGN(from, address);
    pto::TEXTRACT(to, from, static_cast<std::uint16_t>(row), static_cast<std::uint16_t>(col));
  }

  Ring<PIPE_MTE2, PIPE_MTE1, 2> blocks_;
  Ring<PIPE_MTE1, PIPE_M, 2> steps_;
  Totals totals_;
};

// For the fp32 products within a chunk.
using SmallCube = Cube<float, 64, 64, 128, 32>;

}  // namespace tegula::npu
