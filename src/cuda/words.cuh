#pragma once

// What registers hold.

#include <array>
#include <cstdint>

namespace tegula::cuda {

inline constexpr int kWarp = 32;

using Word = std::uint32_t;

// Aligned so that up to 16 bytes move with one instruction.
template <class T, int N>
struct alignas(sizeof(T) * N % 16 == 0  ? 16
               : sizeof(T) * N % 8 == 0 ? 8
                                        : sizeof(T)) Vector : std::array<T, N> {};

template <int N>
using Words = Vector<Word, N>;
template <int N>
using Floats = Vector<float, N>;
using Pair = Floats<2>;

}  // namespace tegula::cuda
