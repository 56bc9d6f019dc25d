#pragma once

// For kernels that wait for memory. Staging their rows in a tile would make reading, arithmetic and writing take turns,
// so they convert in registers instead, a cache line or two at a time. The test of the element type is shared by that
// many values, and kernels still need not be templates over it.

#include <algorithm>
#include <array>

#include "simd/vector.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {

inline constexpr Index kPacketLength = 32;
inline constexpr Index kPacketVectors = kPacketLength / simd::kLanes;
using Packet = std::array<simd::F32, kPacketVectors>;

// function(inputs[i]...) for each vector of the packets.
template <class Function, class... Packets>
TEGULA_INLINE Packet map_packets(Function function, const Packets&... inputs) {
  Packet result;
  TEGULA_UNROLL for (Index index = 0; index < kPacketVectors; ++index) result[index] = function(inputs[index]...);
  return result;
}

TEGULA_INLINE float sum_packet(const Packet& packet) {
  simd::F32 total{};
  TEGULA_UNROLL for (const simd::F32& vector : packet) total += vector;
  return simd::sum(total);
}

template <class Stored, class Decode>
TEGULA_INLINE Packet read_packet(const void* source, Decode decode) {
  Packet packet;
  TEGULA_UNROLL for (Index index = 0; index < kPacketVectors; ++index) {
    packet[index] = decode(simd::load<Stored>(static_cast<const std::byte*>(source) + index * sizeof(Stored)));
  }
  return packet;
}

template <class Encode>
TEGULA_INLINE void write_packet(void* destination, const Packet& packet, Encode encode) {
  TEGULA_UNROLL for (Index index = 0; index < kPacketVectors; ++index) {
    const auto stored = encode(packet[index]);
    simd::store(static_cast<std::byte*>(destination) + index * sizeof stored, stored);
  }
}

// From and to fp32.
TEGULA_INLINE Packet load_packet(const void* source) {
  return read_packet<simd::F32>(source, [](simd::F32 x) { return x; });
}
TEGULA_INLINE void store_packet(void* destination, const Packet& packet) {
  write_packet(destination, packet, [](simd::F32 x) { return x; });
}

// One row of a tensor, of any float type and stride. Elements past its end load as zero and are not stored.
class RowStream {
 public:
  RowStream(const MatrixView& matrix, Index row)
      : data_(static_cast<std::byte*>(matrix.at(row, 0))),
        dtype_(matrix.dtype),
        length_(matrix.cols),
        stride_(matrix.col_stride),
        direct_end_(stride_ == 1 ? length_ - kPacketLength : -1) {}

  TEGULA_INLINE Packet load(Index col) const {
    using simd::U16;
    if (col > direct_end_) [[unlikely]] {
      std::array<float, kPacketLength> staged{};
      tile::load({staged.data(), 1, kPacketLength, kPacketLength}, rest(col));
      return load_packet(staged.data());
    }
    if (dtype_ == DType::bf16) return read_packet<U16>(data_ + 2 * col, [](U16 x) { return simd::from_bf16(x); });
    if (dtype_ == DType::f16) return read_packet<U16>(data_ + 2 * col, [](U16 x) { return simd::from_f16(x); });
    return load_packet(data_ + 4 * col);
  }

  TEGULA_INLINE void store(Index col, const Packet& packet) const {
    using simd::F32;
    if (col > direct_end_) [[unlikely]] {
      std::array<float, kPacketLength> staged;
      store_packet(staged.data(), packet);
      return tile::store(rest(col), {staged.data(), 1, kPacketLength, kPacketLength});
    }
    if (dtype_ == DType::bf16) return write_packet(data_ + 2 * col, packet, [](F32 x) { return simd::to_bf16(x); });
    if (dtype_ == DType::f16) return write_packet(data_ + 2 * col, packet, [](F32 x) { return simd::to_f16(x); });
    store_packet(data_ + 4 * col, packet);
  }

  TEGULA_INLINE void prefetch(Index col) const {
    simd::prefetch(data_, col * size_of(dtype_));
    if (dtype_ == DType::f32) simd::prefetch(data_, col * 4 + kCacheLine);
  }

 private:
  MatrixView rest(Index col) const {
    return {data_ + col * stride_ * size_of(dtype_), dtype_, 1, std::min(kPacketLength, length_ - col), 0, stride_};
  }

  std::byte* data_;
  DType dtype_;
  Index length_;
  Index stride_;
  Index direct_end_;  // the last column at which a whole packet lies in one piece
};

// Whether few of a row's packets take RowStream's slow route. If not, staging many rows in a tile is faster.
inline bool streams_well(const MatrixView& matrix) {
  return matrix.col_stride == 1 && (matrix.cols % kPacketLength == 0 || matrix.cols > 4 * kPacketLength);
}

// Calls function(matrices...) on stretches of `rows` in which every tensor's rows are evenly spaced.
template <class Function, class... Tensors>
void for_each_row_run(Range rows, Function function, const Tensors&... tensors) {
  while (rows.size() > 0) {
    const Index count = std::min({tensors.row_run(rows).rows...});
    function(tensors.row_run({rows.begin, rows.begin + count})...);
    rows.begin += count;
  }
}

}  // namespace tegula::TEGULA_ISA
