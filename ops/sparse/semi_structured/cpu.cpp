// A CPU has no instruction that skips the zeros, so what is saved is the traffic from memory. For a few rows of x, each
// weight picks its partner in registers. For more, each task expands some rows of W in its cache for the dense product.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>

#include "core/error.h"
#include "core/executor.h"
#include "gemm/gemm.h"
#include "sparse/semi_structured/kernel.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;

// Zero for a valid byte: clearing its lowest bit must leave exactly one. The compiler vectorises this form.
std::uint8_t faults(std::uint8_t byte) {
  const auto rest = static_cast<std::uint8_t>(byte & (byte - 1));
  return (rest & (rest - 1)) | (byte & 0xf0) | static_cast<std::uint8_t>(rest == 0);
}

void check_metadata(const MatrixView& metadata) {
  parallel_ranges(metadata.rows * metadata.cols, 8 * kElementsWorthATask, [&](Range some) {
    const auto* bytes = static_cast<const std::uint8_t*>(metadata.data);
    std::uint8_t all_faults = 0;
    for (Index at = some.begin; at < some.end; ++at) all_faults |= faults(bytes[at]);
    if (all_faults == 0) return;
    const Index at = std::find_if(bytes + some.begin, bytes + some.end, faults) - bytes;
    refuse("semi_structured_linear", "metadata", "bytes with two of the low four bits set",
           std::to_string(bytes[at]) + " in row " + std::to_string(at / metadata.cols));
  });
}

// For each pattern, masks that pick the place of the first weight and of the second.
template <class Bits>
constexpr auto kPlaces = [] {
  std::array<std::array<std::array<Bits, 4>, 2>, 16> places{};
  for (unsigned pattern = 1; pattern < 16; ++pattern) {
    places[pattern][0][std::countr_zero(pattern)] = static_cast<Bits>(-1);
    places[pattern][1][std::bit_width(pattern) - 1] = static_cast<Bits>(-1);
  }
  return places;
}();

using FourWords = std::uint32_t __attribute__((vector_size(16)));
using FourHalves = std::uint16_t __attribute__((vector_size(8)));

template <class Bits, class Four>
void expand(void* dense, const MatrixView kept, const MatrixView metadata) {
  auto* to = static_cast<Bits*>(dense);
  for (Index row = 0; row < metadata.rows; ++row) {
    const auto* pair = static_cast<const Bits*>(kept.at(row, 0));
    const auto* patterns = static_cast<const std::uint8_t*>(metadata.at(row, 0));
#pragma GCC unroll 4
    for (Index group = 0; group < metadata.cols; ++group, to += 4, pair += 2 * kept.col_stride) {
      const auto& [first, second] = kPlaces<Bits>[patterns[group] % 16];
      const Four four = (std::bit_cast<Four>(first) & pair[0]) | (std::bit_cast<Four>(second) & pair[kept.col_stride]);
      std::memcpy(to, &four, sizeof four);
    }
  }
}

// Row c of `x` holds column c of each group of four.
float sparse_dot(const Tile& x, const RowStream kept, const std::int8_t* patterns) {
  constexpr Index kGroups = kPacketLength / 2;
  Packet sums{};
  const auto add = [&](Index group, const std::int8_t* bytes) __attribute__((always_inline)) {
    const Packet weights = kept.load(2 * group);
    TEGULA_UNROLL for (Index pair = 0; pair < kPacketVectors; pair += 2) {
      const Index lane = pair / 2 * kLanes;
      const auto bits = simd::bits_as<simd::U32>(simd::load_i8(bytes + lane));
      const auto keeps = [&](int col) { return simd::bits_as<simd::I32>(bits << (31 - col)) < 0; };
      const F32 x0 = simd::load(x[0] + group + lane), x1 = simd::load(x[1] + group + lane);
      const F32 x2 = simd::load(x[2] + group + lane), x3 = simd::load(x[3] + group + lane);
      const F32 firsts = simd::shuffle<simd::unzipped<0>>(weights[pair], weights[pair + 1]);
      const F32 seconds = simd::shuffle<simd::unzipped<1>>(weights[pair], weights[pair + 1]);
      sums[pair] = simd::fma(firsts, keeps(0) ? x0 : (keeps(1) ? x1 : x2), sums[pair]);
      sums[pair + 1] = simd::fma(seconds, keeps(3) ? x3 : (keeps(2) ? x2 : x1), sums[pair + 1]);
    }
  };
  Index group = 0;
  for (; group + kGroups <= x.cols; group += kGroups) {
    kept.prefetch(2 * group + 512);
    add(group, patterns + group);
  }
  if (group < x.cols) {
    std::array<std::int8_t, kGroups> last{};
    std::memcpy(last.data(), patterns + group, x.cols - group);
    add(group, last.data());
  }
  return sum_packet(sums);
}

void multiply_few_rows(const SemiStructuredParams& params) {
  const MatrixView x = params.x.matrix(), kept = params.kept.matrix(), metadata = params.metadata.matrix();
  Scratch shared;
  const Tile columns = Tile::zeros(shared, 4 * x.rows, metadata.cols);
  const auto columns_of = [&](Index row) { return columns.row_range({4 * row, 4 * row + 4}); };
  for (Index row = 0; row < x.rows; ++row) {
    tile::load(columns_of(row), {x.at(row, 0), x.dtype, 4, metadata.cols, x.col_stride, 4 * x.col_stride});
  }
  parallel_ranges(kept.rows, ceil_div(2 * kElementsWorthATask, kept.cols + 1), [&](Range features) {
    Scratch scratch;
    const Tile sums = Tile::zeros(scratch, x.rows, features.size());
    if (params.bias) tile::load(sums, params.bias.matrix().block(0, features.begin, x.rows, features.size()));
    for (Index feature = features.begin; feature < features.end; ++feature) {
      const auto* patterns = static_cast<const std::int8_t*>(metadata.at(feature, 0));
      for (Index row = 0; row < x.rows; ++row) {
        sums[row][feature - features.begin] += sparse_dot(columns_of(row), {kept, feature}, patterns);
      }
    }
    tile::store(params.out.matrix().col_range(features), sums);
  });
}

void multiply_expanded(const SemiStructuredParams& params) {
  const MatrixView x = params.x.matrix(), kept = params.kept.matrix(), metadata = params.metadata.matrix();
  const auto expand_rows =
      kept.dtype == DType::f32 ? expand<std::uint32_t, FourWords> : expand<std::uint16_t, FourHalves>;
  // Each block packs x again, so the more rows x has, the taller the blocks must be to pay for that.
  const Index share_of_a_thread = round_up(ceil_div(kept.rows, thread_count()), 16);
  const Index height = std::clamp<Index>(std::min(round_up(4 * x.rows, 16), share_of_a_thread), 16, 256);
  parallel_for(ceil_div(kept.rows, height), [&](Index block) {
    const Range rows{block * height, std::min(kept.rows, (block + 1) * height)};
    Scratch scratch;
    const MatrixView dense{scratch.take<std::byte>(rows.size() * x.cols * size_of(kept.dtype)), kept.dtype, rows.size(),
                           x.cols, x.cols};
    expand_rows(dense.data, kept.row_range(rows), metadata.row_range(rows));
    gemm::Problem problem{x, dense.transposed(), params.out.matrix().col_range(rows)};
    if (params.bias) problem.bias = params.bias.matrix().block(0, rows.begin, x.rows, rows.size());
    gemm::run(problem);
  });
}

}  // namespace

void semi_structured_linear(const SemiStructuredParams& params) {
  constexpr Index kFewRows = 4;
  check_metadata(params.metadata.matrix());
  if (params.x.sizes[0] == 0) return;
  (params.x.sizes[0] <= kFewRows ? multiply_few_rows : multiply_expanded)(params);
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(semi_structured_linear);
