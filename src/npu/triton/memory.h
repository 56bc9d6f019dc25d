#pragma once

// A vector core's loads and stores. Tiles pass through rings of buffers, so the transfers run ahead of the arithmetic
// and behind it. Single elements are transfers too: the scalar pipe's own accesses would go through a cache, whose
// lines other cores share.

#include "npu/triton/tiles.h"

namespace tegula::npu::triton {

// The lanes of a tile that are not masked off, and where they are. Elements of a row lie side by side.
struct Window {
  i64 address;  // of the tile's first element
  Index row_bytes;
  Index first_row, end_row, first_col, end_col;  // they may reach beyond the tile

  // UB is addressed in blocks of 32 bytes.
  AICORE bool is_aligned() const { return first_col <= 0 || first_col % 16 == 0; }
  template <class X>
  AICORE bool covers(X /*tile*/) const {
    return first_row <= 0 && first_col <= 0 && end_row >= X::kRows && end_col >= X::kCols;
  }
};

template <class T, int R, int C>
AICORE inline Window dense_window(i64 address) {
  return {address, C * Index{sizeof(T)}, 0, R, 0, C};
}

inline constexpr int kElementAddress = 64, kFirstTileAddress = 96;

// Its buffers start at `kAddress`: those for loads, and then those for stores.
template <int kAddress, int kSlotBytes, int kLoadSlots, int kStoreSlots>
class Memory {
 public:
  // Programs do not depend on each other.
  AICORE void forget_stores() {
    for (Span& span : stored_) span = {};
  }

  // If it `adds`, the values are fp32, and are added to the tile's.
  template <class T, bool kAdds = false, class X>
  AICORE void load(X to, const Window& window) {
    for (Parts<T, X> parts(window); parts.next();) {
      follow_stores(parts.span());
      const auto turn = loads_.turn();
      auto staged = parts.staged(kAddress + turn.slot * kSlotBytes);
      auto source = global<T>(parts.matrix());
      auto part = parts.within(to);
      pto::TLOAD(staged, source);
      turn.pass();
      if constexpr (kAdds) {
        pto::TADD(part, part, staged);
        settle();
      } else {
        convert_part(part, staged);
      }
    }
  }

  // Stores of different `site`s mostly go to different tensors.
  template <class T, class X>
  AICORE void store(const Window& window, X from, int site) {
    for (Parts<T, X> parts(window); parts.next();) {
      follow_stores(parts.span());
      const auto turn = stores_.turn();
      auto staged = parts.staged(kAddress + (kLoadSlots + turn.slot) * kSlotBytes);
      auto destination = global<T>(parts.matrix());
      convert_part(staged, parts.within(from));
      turn.pass();
      pto::TSTORE(destination, staged);
      stored_[site % kSites].add(parts.span());
    }
  }

  template <class T>
  AICORE Held<T> read(i64 address) {
    follow_stores({address, plus(address, sizeof(T))});
    auto room = element_room<T>();
    auto source = element_at<T>(address);
    order<PIPE_S, PIPE_MTE2>();
    pto::TLOAD(room, source);
    order<PIPE_MTE2, PIPE_S>();
    if constexpr (sizeof(T) == 8) return plus(as_unsigned(room.GetValue(0)), as_unsigned(room.GetValue(1)) << 32);
    return from_bits<T>(room.GetValue(0));
  }

  // The scalar pipe waits for it, so all that comes later follows it.
  template <class T>
  AICORE void write(i64 address, Held<T> value) {
    follow_stores({address, plus(address, sizeof(T))});
    auto room = element_room<T>();
    auto destination = element_at<T>(address);
    room.SetValue(0, static_cast<Word<T>>(to_bits<T>(value)));
    if constexpr (sizeof(T) == 8) room.SetValue(1, static_cast<i32>(value >> 32));
    order<PIPE_MTE2, PIPE_MTE3>();
    order<PIPE_S, PIPE_MTE3>();
    pto::TSTORE(destination, room);
    order<PIPE_MTE3, PIPE_S>();
  }

 private:
  static constexpr int kSites = 4;

  struct Span {
    i64 begin = 0, end = 0;

    AICORE bool meets(Span other) const { return begin < other.end && other.begin < end; }
    AICORE void add(Span other) {
      *this = begin == end ? other : Span{least(begin, other.begin), most(end, other.end)};
    }
  };

  // The pieces of a window that are each one transfer.
  template <class T, class X>
  class Parts {
    static constexpr Index kBytes = sizeof(T);
    static constexpr int kCols = least(X::kCols, kSlotBytes / kBytes), kPitch = most(kCols, 32 / kBytes);
    static constexpr int kRows = least(least(X::kRows, 2048), kSlotBytes / kBytes / kPitch);

   public:
    AICORE explicit Parts(const Window& window)
        : window_(window),
          top_(most(window.first_row, 0)),
          left_(most(window.first_col, 0)),
          pieces_{most(least(window.end_row, X::kRows) - top_, 0), most(least(window.end_col, X::kCols) - left_, 0),
                  kRows, kCols} {
      // A transfer skips forwards from row to row, by a stride that is an int.
      const bool is_even =
          window.row_bytes >= pieces_.cols * kBytes && window.row_bytes < INT32_MAX && window.row_bytes % kBytes == 0;
      if (!is_even) pieces_.height = 1;
    }

    AICORE bool next() {
      if (index_ == pieces_.count()) return false;
      piece_ = pieces_[index_++];
      piece_.row += top_, piece_.col += left_;
      return true;
    }

    AICORE Span span() const {
      const i64 start = plus(window_.address, plus(times(piece_.row, window_.row_bytes), piece_.col * kBytes));
      return {start, plus(start, (piece_.rows - 1) * window_.row_bytes + piece_.cols * kBytes)};
    }
    AICORE Matrix matrix() const {
      return {static_cast<std::uint64_t>(span().begin), piece_.rows, piece_.cols, window_.row_bytes / kBytes};
    }
    AICORE auto staged(int address) const { return ub_tile<T, kRows, kPitch>(address, piece_.rows, piece_.cols); }
    AICORE auto within(X tile) const {
      const auto offset = static_cast<int>(4 * (piece_.row * X::kPitch + piece_.col));
      return ub_tile<typename X::Element, kRows, most(kCols, 8)>(tile.address + offset, piece_.rows, piece_.cols);
    }

   private:
    Window window_;
    Index top_, left_;
    Pieces pieces_;
    Piece piece_;
    Index index_ = 0;
  };

  // A2/A3 moves no 64-bit elements.
  template <class T>
  using Word = std::conditional_t<sizeof(T) == 8, i32, Bits<T>>;

  template <class T>
  AICORE static auto element_room() {
    return ub_tile<Word<T>, 1, 32 / sizeof(Word<T>)>(kElementAddress, 1, sizeof(T) / sizeof(Word<T>));
  }
  template <class T>
  AICORE static auto element_at(i64 address) {
    return global<Word<T>>({static_cast<std::uint64_t>(address), 1, sizeof(T) / sizeof(Word<T>)});
  }

  // Any two pointers may be the same tensor, so only the addresses can tell whether an access depends on a store.
  AICORE void follow_stores(Span access) {
    for (const Span& span : stored_) {
      if (!span.meets(access)) continue;
      pipe_barrier(PIPE_MTE3);
      order<PIPE_MTE3, PIPE_MTE2>();
      return forget_stores();
    }
  }

  Ring<PIPE_MTE2, PIPE_V, kLoadSlots> loads_;
  Ring<PIPE_V, PIPE_MTE3, kStoreSlots> stores_;
  Span stored_[kSites];  // NOLINT(modernize-avoid-c-arrays): std::array is not device code
};

}  // namespace tegula::npu::triton
