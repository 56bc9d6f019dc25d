#include "linear_attention/delta_rule/schedule.h"

#include <algorithm>
#include <cmath>

#include "core/executor.h"
#include "core/sequences.h"

namespace tegula {
namespace {

// A segment must outweigh its step of the scan, which is as much work as some 40 tokens.
constexpr Index kShortestSegment = 128;
constexpr double kProductsWorthAThread = 1 << 17;

std::vector<Segment> whole_sequences(const DeltaRuleParams& params) {
  const Sequences spans(params.op, params.cu_seqlens, params.v.sizes[0], params.v.sizes[1]);
  std::vector<Segment> sequences;
  sequences.reserve(spans.count());
  for (Index index = 0; index < spans.count(); ++index) {
    sequences.push_back({index, spans[index].batch, spans[index].tokens});
  }
  if (!spans.are_packed()) return sequences;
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

// What happens at the cuts, and then the rest.
struct Estimate {
  Phase cuts;
  Phase results;

  double time(Index threads) const { return cuts.time(threads) + results.time(threads); }
};

// The cost of a token that meets the widest slice of `cols` columns in this many products.
double token_cost(const DeltaRuleParams& params, double products, Index cols, Index slices) {
  // Loading q and k and finding their scores takes about as long as this many columns of one product.
  constexpr double kPreparation = 56;
  const auto widest = static_cast<double>(round_up(ceil_div(cols, slices), DeltaRuleSchedule::kSliceUnit));
  return static_cast<double>(params.k.sizes[3]) * (kPreparation + products * widest);
}

struct Forward {
  static Index tasks_of_segment(const DeltaRuleParams& params, Index slices) { return params.v.sizes[2] * slices; }

  static void add(Estimate& estimate, const DeltaRuleParams& params, Index slices, Index pieces, double tokens) {
    const Index tasks = tasks_of_segment(params, slices);
    estimate.cuts.add(tasks * (pieces - 1),
                      tokens * token_cost(params, 2, params.v.sizes[3] + params.k.sizes[3], slices));
    estimate.results.add(tasks * pieces, tokens * token_cost(params, 3, params.v.sizes[3], slices));
  }
};

struct Backward {
  static Index tasks_of_segment(const DeltaRuleParams& params, Index /*slices*/) { return params.k.sizes[2]; }

  static void add(Estimate& estimate, const DeltaRuleParams& params, Index slices, Index pieces, double tokens) {
    const Index heads = params.v.sizes[2];
    const Index cols = params.v.sizes[3];
    if (heads == 0) return;
    const auto swept = tokens * static_cast<double>(pieces - 1);
    estimate.cuts.add(pieces > 1 ? 2 * heads * slices : 0, swept * token_cost(params, 3, cols, slices));
    const auto group_tokens = tokens * static_cast<double>(params.group_size());
    estimate.results.add(params.k.sizes[2] * pieces, group_tokens * 3 * token_cost(params, 3, cols, 1));
  }
};

template <class Pass>
Estimate estimate(const DeltaRuleParams& params, const std::vector<Segment>& sequences, Candidate candidate) {
  Estimate total;
  for (const Segment& sequence : sequences) {
    const Index pieces = candidate.pieces(sequence);
    const auto tokens = static_cast<double>(ceil_div(sequence.tokens.size(), pieces) + 1);
    Pass::add(total, params, candidate.slices, pieces, tokens);
  }
  return total;
}

template <class Pass>
Candidate fastest(const DeltaRuleParams& params, const std::vector<Segment>& sequences, Index threads) {
  const Index tokens = params.v.sizes[0] * params.v.sizes[1];
  const Index most_slices = std::min(threads, ceil_div(params.v.sizes[3], DeltaRuleSchedule::kSliceUnit));
  Candidate best;
  double best_time = estimate<Pass>(params, sequences, best).time(threads);
  for (Index slices = 1; slices <= most_slices; ++slices) {
    // A gate or beta for each column would give each column an M of its own.
    const bool can_cut = !params.gv && params.beta.rank != 4;
    const Index segment_length = std::max(kShortestSegment, tokens * Pass::tasks_of_segment(params, slices) / threads);
    for (const Candidate candidate : {Candidate{slices, 0}, Candidate{slices, can_cut ? segment_length : 0}}) {
      const double time = estimate<Pass>(params, sequences, candidate).time(threads);
      if (time < best_time) {
        best = candidate;
        best_time = time;
      }
    }
  }
  return best;
}

template <class Pass>
DeltaRuleSchedule schedule_pass(const DeltaRuleParams& params, Index threads) {
  const std::vector<Segment> sequences = whole_sequences(params);
  DeltaRuleSchedule schedule;
  schedule.worth_threads = estimate<Pass>(params, sequences, {}).results.total() > 2 * kProductsWorthAThread;
  const bool shares = schedule.worth_threads && threads > 1;
  const Candidate best = shares ? fastest<Pass>(params, sequences, threads) : Candidate{};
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

}  // namespace

void DeltaRuleSchedule::run(Index count, FunctionRef<void(Index)> task) const {
  if (worth_threads) return parallel_for(count, task);
  parallel_for(1, [&](Index) {
    for (Index index = 0; index < count; ++index) task(index);
  });
}

DeltaRuleSchedule schedule_delta_rule(const DeltaRuleParams& params, Index threads) {
  return schedule_pass<Forward>(params, threads);
}

DeltaRuleSchedule schedule_delta_rule_backward(const DeltaRuleParams& params, Index threads) {
  return schedule_pass<Backward>(params, threads);
}

}  // namespace tegula
