#include "triton/host/access.h"

#include <cstring>

#include "tile/tile.h"
#include "triton/runtime/whole_tiles.h"

namespace tegula::triton {
namespace {

void write_dense_strides(const Access& access, Index* strides) {
  Index stride = 1;
  for (int place = access.rank; place-- > 0; stride *= access.axes[place].size) strides[place] = stride;
}

template <class Word>
void copy_run(char* to, Index to_stride, const char* from, Index from_stride, Index count) {
  constexpr Index kBytes = sizeof(Word), kChunk = 16;
  if (to_stride != kBytes || from_stride != kBytes) {
    for (Index lane = 0; lane < count; ++lane) std::memcpy(to + lane * to_stride, from + lane * from_stride, kBytes);
  } else if (count == kChunk) {
    std::memcpy(to, from, kChunk * kBytes);
  } else {
    std::memcpy(to, from, count * kBytes);
  }
}

}  // namespace

void check_lanes(const Program& program, const Access& access, bool writes) {
  if (!program.is_checked) return;
  const Index bytes = bytes_of(access.type);
  for_each_run(access, [&](Index /*first*/, Index count, Index address, Index stride) {
    if (stride == bytes) return check(program, access.site, address, count * bytes, writes);
    for (Index lane = 0; lane < count; ++lane) check(program, access.site, address + lane * stride, bytes, writes);
  });
}

Lease load(const Program& program, const Access& access, void* buffer, const void* fill, Borrowing borrowing,
           Index* strides) {
  check_lanes(program, access, false);
  const Lease whole = whole_tile(access, false, strides);
  const bool is_whole = whole.data != nullptr;
  if (is_whole && borrowing == Borrowing::any_strides) return whole;
  if (is_whole && borrowing == Borrowing::dense_rows && strides[access.rank - 1] == 1) return whole;
  if (is_whole && access.rank == 2 && bytes_of(access.type) == 4 && strides[0] == 1 && strides[1] > 1) {
    const Index rows = access.axes[0].size, cols = access.axes[1].size;
    tile::load({static_cast<float*>(buffer), rows, cols, cols},
               {pointer_to(access.base), DType::f32, rows, cols, 1, strides[1]});
  } else {
    with_word(access.type, [&]<class Word>(Word other) {
      auto* words = static_cast<Word*>(buffer);
      if (fill != nullptr) std::memcpy(&other, fill, sizeof other);
      const Walk walk(
          access,
          [=](Index first, Index count, Index address, Index stride) {
            copy_run<Word>(reinterpret_cast<char*>(words + first), sizeof(Word), pointer_to(address), stride, count);
          },
          [=](Index first, Index count) { std::fill_n(words + first, fill != nullptr ? count : 0, other); });
    });
  }
  write_dense_strides(access, strides);
  return {buffer, 0, 0};
}

void* begin_store(const Program& program, const Access& access, void* buffer, const Lease* sources, int count,
                  Index* strides) {
  if (void* place = whole_destination(access, sources, count, strides)) {
    check_lanes(program, access, true);
    return place;
  }
  write_dense_strides(access, strides);
  return buffer;
}

void store(const Program& program, const Access& access, const void* values) {
  check_lanes(program, access, true);
  with_word(access.type, [&]<class Word>(Word /*word*/) {
    for_each_run(access, [=](Index first, Index count, Index address, Index stride) {
      copy_run<Word>(pointer_to(address), stride, static_cast<const char*>(values) + first * sizeof(Word), sizeof(Word),
                     count);
    });
  });
}

}  // namespace tegula::triton
