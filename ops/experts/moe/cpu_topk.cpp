// Each choice is one pass of vector comparisons over the token's experts, with no branch to mispredict.

#include <algorithm>
#include <limits>

#include "core/executor.h"
#include "experts/moe/kernel.h"
#include "simd/across_lanes.h"
#include "simd/math.h"
#include "tile/rows.h"
#include "tile/tile.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::I32;
using simd::kLanes;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Puts the greatest lane in every lane.
template <class Vector>
TEGULA_INLINE Vector greatest(Vector x) {
  return simd::reduce(x, [](Vector own, Vector other) { return other > own ? other : own; });
}

// Hands out the places of some floats from the greatest down. It keeps them as integers in the same order, which leaves
// room below -inf for those that are out of the running.
class Ranking {
 public:
  Ranking(Scratch& scratch, Index count) : count_(count), keys_(scratch.take<std::int32_t>(round_up(count, kLanes))) {}

  void assign(const float* values) {
    for (Index place = 0; place < count_; place += kLanes) {
      const I32 bits = simd::bits_as<I32>(simd::load(values + place));
      const I32 magnitude = bits & kNan;
      simd::store(keys_ + place, magnitude > kInfinityBits ? I32{} + kNan : (bits < 0 ? -magnitude : magnitude));
    }
    exclude({count_, round_up(count_, kLanes)});
  }

  void exclude(Range places) { std::fill(keys_ + places.begin, keys_ + places.end, kExcluded); }
  bool is_excluded(Index place) const { return keys_[place] == kExcluded; }

  Index take_best() {
    const I32 lanes = __builtin_convertvector(simd::lane_numbers(), I32);
    I32 best = I32{} + kExcluded;
    I32 places = lanes;
    I32 best_places = lanes;
    for (Index first = 0; first < count_; first += kLanes, places += kLanes) {
      const I32 keys = simd::load<I32>(keys_ + first);
      best_places = keys > best ? places : best_places;
      best = keys > best ? keys : best;
    }
    const Index place = -greatest(best == greatest(best) ? -best_places : I32{} + kExcluded)[0];
    // A whole vector, since the next pass could not load one from a narrower store without a stall.
    std::int32_t* vector = keys_ + place / kLanes * kLanes;
    const auto lane = static_cast<std::int32_t>(place % kLanes);
    simd::store(vector, lanes == lane ? I32{} + kExcluded : simd::load<I32>(vector));
    return place;
  }

 private:
  static constexpr std::int32_t kExcluded = std::numeric_limits<std::int32_t>::min();
  static constexpr std::int32_t kNan = std::numeric_limits<std::int32_t>::max();
  static constexpr std::int32_t kInfinityBits = 0x7f800000;

  Index count_;
  std::int32_t* keys_;
};

// The padding of the logits must be -inf.
void softmax(float* scores, const float* logits, Index length) {
  F32 peak = simd::broadcast(-kInfinity);
  for (Index col = 0; col < length; col += kLanes) peak = simd::max(simd::load(logits + col), peak);
  peak = greatest(peak);
  F32 total{};
  for (Index col = 0; col < length; col += kLanes) {
    const F32 power = simd::exp(simd::load(logits + col) - peak);
    simd::store(scores + col, power);
    total += power;
  }
  scale_row(scores, length, scores, 1 / simd::sum(total));
}

float merit_of_group(const float* merits, Index size, bool sums_two) {
  float first = -kInfinity;
  float second = first;
  for (Index place = 0; place < size; ++place) {
    const float merit = merits[place];
    if (__builtin_isnan(merit)) return merit;
    second = std::max(second, std::min(first, merit));
    first = std::max(first, merit);
  }
  return sums_two && size > 1 ? first + second : first;
}

class Router {
 public:
  explicit Router(const MoeTopkParams& params)
      : params_(params),
        count_(params.logits.row_length()),
        rows_(Tile::zeros(scratch_, kRowCount, count_)),
        experts_(scratch_, count_),
        groups_(scratch_, params.num_groups) {
    std::fill(rows_[kLogits] + count_, rows_[kLogits] + rows_.stride, -kInfinity);
    if (params.score_bias) tile::load(rows_.row_range({kBias, kBias + 1}), params.score_bias.matrix());
  }

  void route(Index token) {
    const float* merits = score(token);
    experts_.assign(merits);
    if (params_.topk_groups < params_.num_groups) keep_best_groups(merits);

    const Index k = params_.ids.row_length();
    auto* ids = static_cast<std::int32_t*>(params_.ids.data) + token * k;
    auto* weights = static_cast<float*>(params_.weights.data) + token * k;
    float total = 0;
    for (Index rank = 0; rank < k; ++rank) {
      ids[rank] = static_cast<std::int32_t>(experts_.take_best());
      weights[rank] = rows_[kScores][ids[rank]];
      total += weights[rank];
    }
    const float divisor = params_.renormalize && total != 0 ? total : 1;
    for (Index rank = 0; rank < k; ++rank) weights[rank] = weights[rank] / divisor * params_.route_scale;
  }

 private:
  enum Row : std::uint8_t { kLogits, kScores, kBias, kBiased, kGroupMerits, kRowCount };

  // Returns what the experts are ranked by. Without a bias that is the logits, which rounding has not tied.
  const float* score(Index token) const {
    tile::load(rows_, params_.logits.matrix().row_range({token, token + 1}));
    if (params_.scoring == Scoring::softmax) {
      softmax(rows_[kScores], rows_[kLogits], count_);
    } else {
      map_row(rows_[kScores], count_, [](F32 logit) { return simd::sigmoid(logit); }, rows_[kLogits]);
    }
    if (!params_.score_bias) return rows_[kLogits];
    map_row(rows_[kBiased], count_, [](F32 score, F32 bias) { return score + bias; }, rows_[kScores], rows_[kBias]);
    return rows_[kBiased];
  }

  void keep_best_groups(const float* merits) {
    const Index size = count_ / params_.num_groups;
    const bool sums_two = params_.scoring == Scoring::sigmoid && params_.score_bias;
    for (Index group = 0; group < params_.num_groups; ++group) {
      rows_[kGroupMerits][group] = merit_of_group(merits + group * size, size, sums_two);
    }
    groups_.assign(rows_[kGroupMerits]);
    for (Index taken = 0; taken < params_.topk_groups; ++taken) groups_.take_best();
    for (Index group = 0; group < params_.num_groups; ++group) {
      if (!groups_.is_excluded(group)) experts_.exclude({group * size, (group + 1) * size});
    }
  }

  const MoeTopkParams& params_;
  const Index count_;
  Scratch scratch_;
  const Tile rows_;
  Ranking experts_;
  Ranking groups_;
};

}  // namespace

void moe_topk(const MoeTopkParams& params) {
  if (params.ids.row_length() == 0) return;
  parallel_ranges(params.logits.sizes[0], kElementsWorthATask / params.logits.row_length(), [&](Range tokens) {
    Router router(params);
    for (Index token = tokens.begin; token < tokens.end; ++token) router.route(token);
  });
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(moe_topk);
