#include "ascend/compute/grid.h"

#include <bit>
#include <utility>

#include "ascend/compute/floats.h"

namespace tegula::ascend {
namespace {

// A rectangle with even strides, in bytes.
struct Block {
  std::byte* data;
  Index down, across;

  Block(const View& view, Index row, Index col)
      : data(view.at(row, col)), down(view.rows.stride), across(view.cols.stride) {}

  std::byte* at(Index row, Index col) const { return data + row * down + col * across; }
};

template <class T>
T load(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <class Function>
void with_integer_type(Type type, Function function) {
  switch (type) {
    case Type::i8: return function(std::int8_t{});
    case Type::u8: return function(std::uint8_t{});
    case Type::i16: return function(std::int16_t{});
    case Type::u16: return function(std::uint16_t{});
    case Type::i32: return function(std::int32_t{});
    case Type::u32: return function(std::uint32_t{});
    case Type::i64: return function(std::int64_t{});
    default: return function(std::uint64_t{});
  }
}

MatrixView matrix_of(const View& view, Index row, Index col, Index height, Index width) {
  const DType dtype = view.type == Type::f32 ? DType::f32 : view.type == Type::f16 ? DType::f16 : DType::bf16;
  const Index bytes = size_of(view.type);
  return {view.at(row, col), dtype, height, width, view.rows.stride / bytes, view.cols.stride / bytes};
}

// The CPUs that convert to bf16 in one instruction flush denormals. Results must not depend on the host.
void round_denormals_to_bf16(Block to, const Grid<float>& from) {
  const auto is_denormal = [](float x) { return (std::bit_cast<std::uint32_t>(x) & 0x7fffffff) - 1 < 0x7fffff; };
  for (Index row = 0; row < from.rows; ++row) {
    int count = 0;
    for (Index col = 0; col < from.cols; ++col) count += static_cast<int>(is_denormal(from[row][col]));
    for (Index col = 0; count > 0 && col < from.cols; ++col) {
      if (!is_denormal(from[row][col])) continue;
      const auto bits = std::bit_cast<std::uint32_t>(from[row][col]);
      const auto nearest = static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
      std::memcpy(to.at(row, col), &nearest, sizeof nearest);
    }
  }
}

template <class Word>
void copy_block(Block to, Block from, Index height, Index width) {
  constexpr Index kBytes = sizeof(Word);
  if (to.across != kBytes && to.down == kBytes) {
    std::swap(to.down, to.across);
    std::swap(from.down, from.across);
    std::swap(height, width);
  }
  if (to.across == kBytes && from.across == kBytes && to.down == width * kBytes && from.down == to.down) {
    width *= std::exchange(height, 1);
  }
  for (Index row = 0; row < height; ++row) {
    std::byte* line = to.at(row, 0);
    if (to.across != kBytes || (from.across != kBytes && from.across != 0)) {
      for (Index col = 0; col < width; ++col) std::memmove(to.at(row, col), from.at(row, col), kBytes);
    } else if (from.across == 0) {
      const Word word = load<Word>(from.at(row, 0));
      for (Index col = 0; col < width; ++col) std::memcpy(line + col * kBytes, &word, kBytes);
    } else if (width * kBytes == kBlockBytes) {
      // A fractal's line, which is too short for a call.
      const auto bytes = load<std::array<std::byte, kBlockBytes>>(from.at(row, 0));
      std::memcpy(line, &bytes, kBlockBytes);
    } else {
      floats().copy(line, from.at(row, 0), width * kBytes);
    }
  }
}

}  // namespace

template <class T>
Grid<T> read(Scratch& scratch, const View& view) {
  const auto grid = Grid<T>::uninitialised(scratch, view.rows.size, view.cols.size);
  for_each_block(view, view, [&](Index row, Index col, Index height, Index width) {
    if constexpr (std::is_same_v<T, float>) {
      if (is_float(view.type)) {
        return tile::load({grid[row] + col, height, width, grid.stride}, matrix_of(view, row, col, height, width));
      }
    }
    with_integer_type(view.type, [&]<class Integer>(Integer) {
      const Block block(view, row, col);
      fill(Grid<T>{grid[row] + col, height, width, grid.stride},
           [&](Index down, Index across) { return load<Integer>(block.at(down, across)); });
    });
  });
  return grid;
}

template <class T>
void write(const View& view, const Grid<T>& grid) {
  if constexpr (std::is_same_v<T, float>) {
    for_each_block(view, view, [&](Index row, Index col, Index height, Index width) {
      tile::store(matrix_of(view, row, col, height, width), {grid[row] + col, height, width, grid.stride});
      if (view.type == Type::bf16)
        round_denormals_to_bf16({view, row, col}, {grid[row] + col, height, width, grid.stride});
    });
  } else {
    // Both CPUs that Tegula runs on keep the low bytes first.
    const View low_bytes{view.space, view.type, -1, 0, {grid.rows, grid.stride * 8}, {grid.cols, 8}};
    copy_bits(view, low_bytes.at_address(grid.data));
  }
}

template Grid<float> read(Scratch&, const View&);
template Grid<std::int64_t> read(Scratch&, const View&);
template Grid<std::uint64_t> read(Scratch&, const View&);
template void write(const View&, const Grid<float>&);
template void write(const View&, const Grid<std::int64_t>&);
template void write(const View&, const Grid<std::uint64_t>&);

void copy_bits(const View& to, const View& from) {
  const Index bytes = size_of(to.type);
  const auto copy = bytes == 1   ? copy_block<std::uint8_t>
                    : bytes == 2 ? copy_block<std::uint16_t>
                    : bytes == 4 ? copy_block<std::uint32_t>
                                 : copy_block<std::uint64_t>;
  for_each_block(to, from, [&](Index row, Index col, Index height, Index width) {
    copy({to, row, col}, {from, row, col}, height, width);
  });
}

}  // namespace tegula::ascend
