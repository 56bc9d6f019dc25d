#pragma once

// The facts of the machine model. docs/ascend-model.md says which are unconfirmed.

#include <array>

#include "core/index.h"
#include "tegula/ascend/abi.h"

namespace tegula::ascend {

inline constexpr int kPipes = 7;
inline constexpr int kBuffers = 6;
inline constexpr int kFlagIds = 8;
inline constexpr int kCrossCoreIds = 16;
inline constexpr int kMostUnconsumedSignals = 15;
inline constexpr Index kKiB = 1024;
inline constexpr Index kLargestBuffer = 512 * kKiB;
inline constexpr Index kBlockBytes = 32;
inline constexpr Index kFractalRows = 16;

// A core's seat in its block: the cube core has the first, and the vector cores the others.
inline constexpr int kCubeSeat = 0;
inline constexpr int kSeats = 3;

struct Chip {
  bool is_a5;
  int cube_cores;
  std::array<Index, kBuffers> capacity;
};

inline constexpr Chip kA2A3 = {false, 24, {192 * kKiB, 512 * kKiB, 64 * kKiB, 64 * kKiB, 128 * kKiB, kKiB}};
inline constexpr Chip kA5 = {true, 28, {248 * kKiB, 512 * kKiB, 64 * kKiB, 64 * kKiB, 256 * kKiB, 4 * kKiB}};

constexpr int number_of(Pipe pipe) { return static_cast<int>(pipe); }
constexpr int number_of(Space space) { return static_cast<int>(space); }
constexpr bool is_on_chip(Space space) { return space < Space::global; }

constexpr bool has_pipe(int seat, Pipe pipe) {
  if (pipe == Pipe::s || pipe == Pipe::mte2 || pipe == Pipe::mte3) return true;
  return pipe < Pipe::all && (pipe == Pipe::v) != (seat == kCubeSeat);
}

constexpr const char* name_of(Pipe pipe) {
  constexpr std::array kNames = {"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "ALL"};
  return pipe <= Pipe::all ? kNames[number_of(pipe)] : "?";
}

constexpr const char* name_of(Space space) {
  return std::array{"UB", "L1", "L0A", "L0B", "L0C", "BT", "global memory", "a scalar"}[number_of(space)];
}

}  // namespace tegula::ascend
