#include "linear_attention/delta_rule/schedule.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "core/error.h"

namespace tegula {
namespace {

// A segment must outweigh its step of the scan, which is as much work as some 40 tokens.
constexpr Index kShortestSegment = 128;
constexpr double kProductsWorthAThread = 1 << 17;

std::vector<Segment> whole_sequences(const DeltaRuleParams& params) {
  const Index tokens = params.v.sizes[1];
  std::vector<Segment> sequences;
  if (!params.cu_seqlens) {
    for (Index batch = 0; batch < params.v.sizes[0]; ++batch) sequences.push_back({batch, batch, {0, tokens}});
    return sequences;
  }
  const Index last = params.cu_seqlens.sizes[0] - 1;
  for (Index index = 0, begin = 0; index <= last; ++index) {
    const Index end = params.cu_seqlens.integer(index);
    if (end < begin || end > tokens || (index == 0 && end != 0) || (index == last && end != tokens)) {
      refuse(params.op, "cu_seqlens", "non-decreasing from 0 to " + std::to_string(tokens),
             std::to_string(end) + " at index " + std::to_string(index));
    }
    if (index > 0) sequences.push_back({index - 1, 0, {begin, end}});
    begin = end;
  }
  std::ranges::stable_sort(sequences, std::greater{}, [](const Segment& segment) { return segment.tokens.size(); });
  return sequences;
}

// Tasks that run at once, in multiply-adds.
class Phase {
 public:
  void add(Index count, double cost) {
    total_ += static_cast<double>(count) * cost;
    if (count > 0) longest_ = std::max(longest_, cost);
  }
  double total() const { return total_; }
  double time(Index threads) const {
    if (total_ == 0) return 0;
    return longest_ * std::ceil(total_ / (longest_ * static_cast<double>(threads)) - 1e-6);
  }

 private:
  double total_ = 0;
  double longest_ = 0;
};

struct Candidate {
  Index slices = 1;
  Index segment_length = 0;  // at least; 0 leaves sequences whole

  Index pieces(const Segment& sequence) const {
    return segment_length == 0 ? 1 : std::max<Index>(sequence.tokens.size() / segment_length, 1);
  }
};

struct Estimate {
  Phase summaries;
  Phase outputs;

  Estimate(const DeltaRuleParams& params, const std::vector<Segment>& sequences, Candidate candidate) {
    const Index tasks = params.v.sizes[2] * candidate.slices;
    const auto keys = static_cast<double>(params.k.sizes[3]);
    const auto widest = [&](Index cols) {
      return static_cast<double>(round_up(ceil_div(cols, candidate.slices), DeltaRuleSchedule::kSliceUnit));
    };
    // Loading q and k and finding their scores takes about as long as this many columns of one product.
    constexpr double kPreparation = 56;
    for (const Segment& sequence : sequences) {
      const Index pieces = candidate.pieces(sequence);
      const auto tokens = static_cast<double>(ceil_div(sequence.tokens.size(), pieces) + 1);
      summaries.add(tasks * (pieces - 1),
                    tokens * keys * (kPreparation + 2 * widest(params.v.sizes[3] + params.k.sizes[3])));
      outputs.add(tasks * pieces, tokens * keys * (kPreparation + 3 * widest(params.v.sizes[3])));
    }
  }

  double time(Index threads) const { return summaries.time(threads) + outputs.time(threads); }
};

Candidate fastest(const DeltaRuleParams& params, const std::vector<Segment>& sequences, Index threads) {
  const Index head_tokens = params.v.sizes[0] * params.v.sizes[1] * params.v.sizes[2];
  const Index most_slices = std::min(threads, ceil_div(params.v.sizes[3], DeltaRuleSchedule::kSliceUnit));
  Candidate best;
  double best_time = Estimate(params, sequences, best).time(threads);
  for (Index slices = 1; slices <= most_slices; ++slices) {
    // A gate or beta for each column would give each column an M of its own.
    const bool can_cut = !params.gv && params.beta.rank != 4;
    const Index segment_length = can_cut ? std::max(kShortestSegment, head_tokens * slices / threads) : 0;
    for (const Candidate candidate : {Candidate{slices, 0}, Candidate{slices, segment_length}}) {
      const double time = Estimate(params, sequences, candidate).time(threads);
      if (time < best_time) {
        best = candidate;
        best_time = time;
      }
    }
  }
  return best;
}

}  // namespace

DeltaRuleSchedule schedule_delta_rule(const DeltaRuleParams& params, Index threads) {
  const std::vector<Segment> sequences = whole_sequences(params);
  DeltaRuleSchedule schedule;
  schedule.worth_threads = Estimate(params, sequences, {}).outputs.total() > 2 * kProductsWorthAThread;
  const Candidate best = schedule.worth_threads && threads > 1 ? fastest(params, sequences, threads) : Candidate{};
  schedule.slices = best.slices;
  for (const Segment& sequence : sequences) {
    const Index pieces = best.pieces(sequence);
    for (Index piece = 0; piece < pieces; ++piece) {
      const Range part = share(sequence.tokens.size(), pieces, piece);
      const Range tokens{sequence.tokens.begin + part.begin, sequence.tokens.begin + part.end};
      schedule.segments.push_back(
          {sequence.sequence, sequence.batch, tokens, piece == 0, piece == pieces - 1, schedule.cuts});
      if (piece < pieces - 1) ++schedule.cuts;
    }
  }
  return schedule;
}

}  // namespace tegula
