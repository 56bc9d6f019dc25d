#pragma once

// How the kernels see their matrices: each is lower triangular, and all have one size, a multiple of 4. An upper
// triangle is read and written back to front, and a short chunk is padded with the identity.

#include <algorithm>
#include <array>
#include <cmath>

#include "cuda/divisor.cuh"
#include "cuda/packets.cuh"
#include "cuda/queue.h"
#include "linear_attention/tri_inv/kernel.h"

namespace tegula::cuda {

// Columns move and are eliminated four at a time.
inline constexpr int kQuad = 4;
using Quad = Floats<kQuad>;

// All chunks of all heads. Heads vary fastest, as they do in memory.
struct Squares {
  TensorView m, out;
  const Range* packed_chunks;  // with cu_seqlens; some are empty
  Divisor heads, chunks_per_entry;
  Index count;
  int size;
  bool is_upper;

  // Calls use(Form{}) for whole quads, or else for single elements.
  template <class Use>
  void with_form(Use use) const {
    if (!are_dense({&m, &out}, 3, kQuad * size_of(m.dtype))) return use(SingleElements{});
    with_float_type(m.dtype, [&]<DType Type> { use(DensePackets<Type, kQuad>{}); });
  }
};

// Whatever their size, and with a launch for every 64 rows.
void invert_by_tiles(const Squares& squares, Queue& queue);

// One of them. Past the last, it is empty.
template <class Form>
class Square {
 public:
  TEGULA_DEVICE Square(const Squares& all, Index index) : all_(all) {
    const auto [chunk, head] = all.heads.divide(index);
    const auto [batch, in_entry] = all.chunks_per_entry.divide(chunk);
    const Index first = in_entry * all.m.sizes[3];
    Range rows{first, std::min(first + all.m.sizes[3], all.m.sizes[2])};
    if (index >= all.count) {
      rows = {};
    } else if (all.packed_chunks != nullptr) {
      rows = all.packed_chunks[chunk];
    }
    rows_ = static_cast<int>(rows.size());
    m_offset_ = offset_of(all.m, batch, head, rows.begin);
    out_offset_ = offset_of(all.out, batch, head, rows.begin);
  }

  TEGULA_DEVICE bool is_empty() const { return rows_ == 0; }

  // Copies four columns, from `col` on, of the rows first + i * Step to quads[Index{i} * Step], for i in [begin,
  // Count).
  template <int Count, int Step>
  TEGULA_DEVICE void read(Quad* quads, int first, int col, int begin) const {
    const TensorView& m = all_.m;
    const int left = place_of_quad(col);
    const Index offset = m_offset_ + place_of(first) * m.strides[2] + left * Form::step(m.strides[3]);
    const int step = all_.is_upper ? -Step : Step;
    // The rows that exist. Padding lies at the start of an upper triangle, and at the end of a lower one.
    const int start = (all_.is_upper ? all_.size - rows_ : 0) - first;
    const int low = std::max(begin, steps_to<Step>(start));
    const int high = is_real(left) ? std::min(Count, steps_to<Step>(start + rows_)) : 0;
    if (low > begin || high < Count) {
      TEGULA_NO_UNROLL
      for (int i = begin; i < Count; ++i) quads[Index{i} * Step] = {};
    }

    if constexpr (kIsDense) {
      if (is_real(left + kQuad - 1)) {
        return read_quads<std::min(Count, kQuadsAtOnce), Step>(quads, Form::address(m, offset),
                                                               step * (m.strides[2] / kQuad), low, high);
      }
    }
    TEGULA_NO_UNROLL
    for (int i = low; i < high; ++i) {
      Words<kQuad> bits{};
      TEGULA_UNROLL
      for (int c = 0; c < kQuad; ++c) {
        if (is_real(left + column_of(0, c)))
          bits[c] = SingleElements::load(m, offset + i * (step * m.strides[2]) + column_of(0, c) * m.strides[3]);
      }
      TEGULA_UNROLL
      for (int c = 0; c < kQuad; ++c) quads[Index{i} * Step][c] = widen(bits[c], m.dtype);
    }
  }

  // Quads of the inverse are in the order of memory. This is the column of element c, in the quad from `col` on.
  TEGULA_DEVICE int column_of(int col, int c) const { return col + (all_.is_upper ? kQuad - 1 - c : c); }

  // Returns a function that writes the quad from `col` on in row `first`, and at each further call `step` rows below.
  TEGULA_DEVICE auto writer(int first, int col, int step) const {
    const TensorView& out = all_.out;
    const int left = place_of_quad(col);
    const Index offset = out_offset_ + place_of(first) * out.strides[2] + left * Form::step(out.strides[3]);
    const auto rows = static_cast<unsigned>(col < all_.size ? rows_ : 0);
    if (all_.is_upper) step = -step;
    if constexpr (kIsDense) {
      const Index stride = step * (out.strides[2] / kQuad);
      return [=, place = place_of(first), next = Form::address(out, offset)](const Quad& quad) mutable {
        const typename Form::Bits bits = Form::narrow(quad);
        if (static_cast<unsigned>(place) < rows) *next = bits;
        place += step;
        next = advanced(next, stride);
      };
    } else {
      return [=, &out, place = place_of(first), next = offset](const Quad& quad) mutable {
        TEGULA_UNROLL
        for (int c = 0; c < kQuad; ++c) {
          if (static_cast<unsigned>(place) < rows && left + c < out.sizes[3])
            store(out, next + c * out.strides[3], quad[c]);
        }
        place += step;
        next += step * out.strides[2];
      };
    }
  }

  // The zeros of the inverse come from arithmetic, so an m that is not finite spoils them, and then all the rows below.
  // Given the last row that a writer's quad has reached, this writes them again if need be.
  TEGULA_DEVICE void mend_zeros(const Quad& last, int first, int end, int col, int step) const {
    if (std::isfinite(last[0] + last[1] + last[2] + last[3]) || col >= all_.size) return;
    const TensorView& out = all_.out;
    TEGULA_NO_UNROLL
    for (int row = first; row < end; row += step) {
      TEGULA_NO_UNROLL
      for (int each = col; each < col + kQuad; ++each) {
        if (is_real(place_of(row)) && place_of(each) < out.sizes[3] && (row < each || !is_real(place_of(each)))) {
          store(out, out_offset_ + place_of(row) * out.strides[2] + place_of(each) * out.strides[3], 0);
        }
      }
    }
  }

 private:
  static constexpr int kQuadsAtOnce = 16;
  static constexpr bool kIsDense = Form::kLength == kQuad;

  template <int Step>
  static TEGULA_DEVICE int steps_to(int distance) {
    return static_cast<int>(static_cast<unsigned>(std::max(distance, 0) + Step - 1) / Step);
  }

  template <int AtOnce, int Step>
  TEGULA_DEVICE void read_quads(Quad* quads, const typename Form::Bits* next, Index stride, int low, int high) const {
    TEGULA_NO_UNROLL
    for (; high > 0; low -= AtOnce, high -= AtOnce, quads += Index{AtOnce} * Step) {
      const Word wanted = ((1u << std::min(high, AtOnce)) - 1) & ~0u << std::clamp(low, 0, AtOnce);
      std::array<typename Form::Bits, AtOnce> bits{};
      TEGULA_UNROLL
      for (int i = 0; i < AtOnce; ++i, next = advanced(next, stride)) {
        if ((wanted >> i & 1) != 0) bits[i] = *next;
      }
      const auto keep = [&](bool is_reversed) {
        TEGULA_UNROLL
        for (int i = 0; i < AtOnce; ++i) {
          const Quad q = Form::widen(all_.m, bits[i]);
          if ((wanted >> i & 1) != 0) quads[Index{i} * Step] = is_reversed ? Quad{q[3], q[2], q[1], q[0]} : q;
        }
      };
      all_.is_upper ? keep(true) : keep(false);
    }
  }

  TEGULA_DEVICE int place_of(int index) const { return all_.is_upper ? all_.size - 1 - index : index; }
  TEGULA_DEVICE int place_of_quad(int col) const { return all_.is_upper ? all_.size - kQuad - col : col; }
  TEGULA_DEVICE bool is_real(int place) const { return static_cast<unsigned>(place) < static_cast<unsigned>(rows_); }

  const Squares& all_;
  Index m_offset_, out_offset_;
  int rows_;
};

}  // namespace tegula::cuda
