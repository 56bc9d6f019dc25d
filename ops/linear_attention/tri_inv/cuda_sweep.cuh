#pragma once

// Forward substitution, with m in shared memory and a strip of the inverse's columns in the registers of a few lanes.

#include <array>

#include "cuda/math.cuh"
#include "linear_attention/tri_inv/cuda_squares.cuh"

namespace tegula::cuda {

// A block of m in shared memory, as panels of four columns. Those of a triangle start at its diagonal.
template <int Size, bool IsTriangle>
struct Panels {
  static constexpr int kCount = Size / kQuad;

  // Each panel is one quad longer than it need be, so that the quads of a row fall in different banks.
  static constexpr int place(int panel, int row) {
    return panel * (IsTriangle ? Size - 1 - 2 * panel : Size + 1) + row;
  }
  static constexpr int kQuads = place(kCount - 1, Size);

  // Shared among `Threads` threads, of which this is number `thread`.
  template <int Threads, class Form>
  static TEGULA_DEVICE void fill(Quad* quads, int thread, const Square<Form>& square, int first_row, int first_col) {
    constexpr int kStep = Threads / kCount;
    const int panel = thread % kCount;
    const int row = thread / kCount;
    const int begin = IsTriangle ? (kQuad * panel - row + kStep - 1) / kStep : 0;
    square.template read<Size / kStep, kStep>(quads + place(panel, row), first_row + row, first_col + kQuad * panel,
                                              begin);
  }
};

// Up to Height rows of Width columns. A lane has one quad of columns, in every Groups-th row.
template <int Height, int Width, int Groups>
class Strip {
 public:
  static constexpr int kHeight = Height;
  static constexpr int kWidth = Width;
  static constexpr int kGroups = Groups;
  static constexpr int kLanes = Groups * Width / kQuad;
  static constexpr int kOwnRows = Height / Groups;
  // A sweep asks whether it has reached the last row only after this many of a lane's, and so reads a little too far.
  static constexpr int kRowsAtOnce = 4;
  static constexpr int kOverrun = kRowsAtOnce * Groups;

  std::array<Quad, kOwnRows> rows{};

  // Where this lane's first element lies in the strip.
  static TEGULA_DEVICE int own_row() { return lane_index() / (Width / kQuad) % Groups; }
  static TEGULA_DEVICE int own_col() { return lane_index() % (Width / kQuad) * kQuad; }

  // Puts a 1 in each column, where the strip's first has it in row `first`.
  template <int Rows = Height, class Form>
  TEGULA_DEVICE void start_as_identity(const Square<Form>& square, int first = 0) {
    TEGULA_UNROLL
    for (int i = 0; i < Rows / Groups; ++i) {
      const bool is_on_diagonal = first + own_col() == i / kFinished * kQuad;
      TEGULA_UNROLL
      for (int c = 0; c < kQuad; ++c) {
        const float unit = square.column_of(0, c) == i % kFinished * Groups + own_row() ? 1 : 0;
        rows[i][c] = is_on_diagonal ? unit : 0;
      }
    }
  }

  // row - factors known, for four known rows of the inverse.
  static TEGULA_DEVICE Quad less_product(Quad row, const Quad factors, const std::array<Quad, kQuad>& known) {
    TEGULA_UNROLL
    for (int k = 0; k < kQuad; ++k) subtract(row, factors[k], known[k]);
    return row;
  }

  // Solves with the rows and columns [begin, end) of a triangle, and calls emit(quad) for each of this lane's rows of
  // the result, and returns the last row. Each step finishes four rows and takes them out of all below, which move up
  // as it does so. So the steps are all the same code, and no register is indexed at run time.
  template <class Emit>
  TEGULA_DEVICE Quad sweep(const Quad* triangle, int begin, int end, Emit emit) {
    std::array<Quad, kQuad> known{};
    const auto step = [&](int first, int left) {
      const Quad* const factors = triangle + Panels<Height, true>::place(first / kQuad, first + own_row());
      std::array<Quad, kFinished> corner;
      TEGULA_UNROLL
      for (int i = 0; i < kFinished; ++i) corner[i] = factors[Index{i} * Groups];
      TEGULA_UNROLL
      for (int k = 0; k < kQuad; ++k) {
        known[k] = from_group(rows[k / Groups], k % Groups);
        TEGULA_UNROLL
        for (int i = (k + 1) / Groups; i < kFinished; ++i) {
          if (i * Groups > k || i * Groups + own_row() > k) subtract(rows[i], corner[i][k], known[k]);
        }
      }
      TEGULA_UNROLL
      for (int i = 0; i < kFinished; ++i) emit(rows[i]);
      TEGULA_UNROLL
      for (int i = kFinished; i < kOwnRows; ++i) {
        if ((Height <= kUnrolled || (i - kFinished) % kRowsAtOnce == 0) && i * Groups >= left) break;
        rows[i - kFinished] = less_product(rows[i], factors[Index{i} * Groups], known);
      }
    };
    if constexpr (Height <= kUnrolled) {
      TEGULA_UNROLL
      for (int first = 0; first < Height; first += kQuad) step(first, Height - first);
    } else {
      TEGULA_NO_UNROLL
      for (int first = begin; first < end; first += kQuad) step(first, end - first);
    }
    return known.back();
  }

 private:
  static constexpr int kUnrolled = 32;
  static constexpr int kFinished = kQuad / Groups;  // by a lane in a step

  static TEGULA_DEVICE void subtract(Quad& row, float factor, const Quad& known) {
    TEGULA_UNROLL
    for (int c = 0; c < kQuad; ++c) row[c] = fmaf(-factor, known[c], row[c]);
  }

  static TEGULA_DEVICE Quad from_group(Quad quad, int group) {
    if constexpr (Groups > 1) {
      const int lane = (lane_index() & ~((Groups - 1) * Width / kQuad)) + group * Width / kQuad;
      TEGULA_UNROLL
      for (int c = 0; c < kQuad; ++c) quad[c] = from_lane(quad[c], lane);
    }
    return quad;
  }
};

}  // namespace tegula::cuda
