// The backward pass keeps nothing from the forward one: each task runs its tokens forwards again, and then walks back.

#include <algorithm>
#include <numeric>

#include "core/executor.h"
#include "linear_attention/delta_rule/cpu_advance.h"
#include "linear_attention/delta_rule/cpu_input_gradients.h"
#include "linear_attention/delta_rule/cpu_tape.h"
#include "linear_attention/delta_rule/schedule.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

Tile load_state(Scratch& scratch, const Head& head, const MatrixView& source) {
  const Tile state = Tile::zeros(scratch, head.k.cols, head.cols.size());
  if (source.data != nullptr) tile::load(state, source);
  return state;
}

void clear(const TensorView& tensor) {
  if (!tensor || tensor.row_length() == 0) return;
  Scratch scratch;
  const Tile zeros = Tile::zeros(scratch, 1, tensor.row_length());
  for (Index row = 0; row < tensor.row_count(); ++row) tile::store(tensor.row_run({row, row + 1}), zeros);
}

// Runs the phases that schedule.h describes.
class Launch {
 public:
  explicit Launch(const DeltaRuleBackwardParams& params)
      : params_(params),
        rule_(params.rule),
        schedule_(schedule_delta_rule_backward(rule_, thread_count())),
        segments_(std::ssize(schedule_.segments)),
        heads_(rule_.v.sizes[2]),
        key_dim_(rule_.k.sizes[3]),
        value_dim_(rule_.v.sizes[3]),
        cut_states_(scratch_, schedule_.cuts * heads_, key_dim_, value_dim_),
        d_cut_states_(scratch_, schedule_.cuts * heads_, key_dim_, value_dim_),
        gate_sums_(Tile::zeros(scratch_, rule_.activates_gate() ? 2 * segments_ * heads_ : 0,
                               rule_.g.rank == 4 ? key_dim_ : kChunk)) {}

  void run() const {
    if (schedule_.cuts > 0) parallel_for(segments_ * heads_ * schedule_.slices, [this](Index task) { sweep(task); });
    const Index key_heads = heads_ == 0 ? 0 : rule_.k.sizes[2];
    schedule_.run(segments_ * key_heads, [&](Index task) { differentiate_group(task / key_heads, task % key_heads); });
    if (rule_.activates_gate()) store_gate_sums();
  }

 private:
  MatrixView state_before(const Segment& segment, Index head) const {
    if (segment.is_first) return segment.state_of(rule_.initial_state, head);
    return cut_states_[(segment.cut - 1) * heads_ + head];
  }

  MatrixView d_state_after(const Segment& segment, Index head) const {
    if (segment.is_last) return segment.state_of(params_.d_final_state, head);
    return d_cut_states_[segment.cut * heads_ + head];
  }

  Tile gate_sums(Index segment, Index head) const {
    const Index first = 2 * (segment * heads_ + head);
    return gate_sums_.rows == 0 ? gate_sums_ : gate_sums_.row_range({first, first + 2});
  }

  // A task that falls on a sequence's first segment sweeps forwards to its last cut, and one that falls on the last
  // segment sweeps backwards to the first cut.
  void sweep(Index task) const {
    const Index slices = schedule_.slices;
    const Range cols = share(value_dim_, slices, task % slices, DeltaRuleSchedule::kSliceUnit);
    const Segment* segment = &schedule_.segments[task / slices / heads_];
    if (segment->is_first == segment->is_last || cols.size() == 0) return;
    const Index index = task / slices % heads_;
    const Head head(rule_, segment->batch, index, cols, segment->is_last);

    Scratch scratch;
    const MatrixView start = segment->is_first ? state_before(*segment, index) : d_state_after(*segment, index);
    const Tile state = load_state(scratch, head, start.data == nullptr ? start : start.col_range(cols));
    if (segment->is_first) {
      for (; !segment->is_last; ++segment) {
        advance_by_chunks(head, segment->tokens, state);
        tile::store(cut_states_[segment->cut * heads_ + index].col_range(cols), state);
      }
      return;
    }
    Chunk chunk(scratch, head);
    ChunkGradients gradients(scratch, chunk, head.value_part(params_.d_out));
    for (; !segment->is_first; --segment) {
      for (Index number = ceil_div(segment->tokens.size(), kChunk) - 1; number >= 0; --number) {
        chunk.load(chunk_of(segment->tokens, number), chunk_of(segment->tokens, number - 1));
        gradients.carry_back(chunk_of(segment->tokens, number), state);
      }
      tile::store(d_cut_states_[(segment->cut - 1) * heads_ + index].col_range(cols), state);
    }
  }

  // The value heads of one key head take turns, so that dq and dk are summed in order and in fp32.
  void differentiate_group(Index segment_index, Index key_head) const {
    const Segment& segment = schedule_.segments[segment_index];
    const Index group = rule_.group_size();
    Scratch scratch;
    const Tile reader_sums = Tile::uninitialised(scratch, group > 1 ? 2 * segment.tokens.size() : 0, key_dim_);
    for (Index head = key_head * group; head < (key_head + 1) * group; ++head) {
      differentiate(segment, head, {reader_sums, segment.tokens.begin, gate_sums(segment_index, head)});
    }
  }

  void differentiate(const Segment& segment, Index index, const GradientSums& sums) const {
    Scratch scratch;
    const Range cols{0, value_dim_};
    Tape tape(scratch, Head(rule_, segment.batch, index, cols, false), segment.tokens, state_before(segment, index));

    Head head(rule_, segment.batch, index, cols, true);
    head.v = {};  // The errors stand in for the values.
    const Tile d_state = load_state(scratch, head, d_state_after(segment, index));
    Chunk chunk(scratch, head, Chunk::Inputs::kept);
    ChunkGradients gradients(scratch, chunk, head.value_part(params_.d_out));
    const InputGradients results(params_, head, sums);
    for (Index number = tape.chunks() - 1; number >= 0; --number) {
      const Range tokens = chunk_of(segment.tokens, number);
      const Tile state = tape.state_before(number);
      chunk.load(tokens, chunk_of(segment.tokens, number - 1));
      results.fetch_next(chunk);
      gradients.differentiate(tokens, d_state, state, tape.errors(number));
      results.store(tokens, chunk.inputs(), gradients);
    }
    if (segment.is_first && params_.d_initial_state)
      tile::store(segment.state_of(params_.d_initial_state, index), d_state);
  }

  void store_gate_sums() const {
    Scratch scratch;
    const Tile total = Tile::uninitialised(scratch, 2, gate_sums_.cols);
    for (Index head = 0; head < heads_; ++head) {
      std::fill(total[0], total[2], 0.0f);
      for (Index segment = 0; segment < segments_; ++segment) {
        const auto plus = [](simd::F32 a, simd::F32 b) { return a + b; };
        map_row(total.data, 2 * total.stride, plus, total.data, gate_sums_[2 * (segment * heads_ + head)]);
      }
      const auto store = [&](const TensorView& destination, Index row, bool by_channel) {
        if (!destination) return;
        if (!by_channel) total[row][0] = std::accumulate(total[row], total[row] + total.cols, 0.0f);
        const Index width = by_channel ? key_dim_ : 1;
        tile::store(destination.matrix().block(0, head * width, 1, width), total.row_range({row, row + 1}));
      };
      store(params_.d_a_log, 0, false);
      store(params_.d_dt_bias, 1, rule_.g.rank == 4);
    }
  }

  const DeltaRuleBackwardParams& params_;
  const DeltaRuleParams& rule_;
  DeltaRuleSchedule schedule_;
  Index segments_;
  Index heads_;
  Index key_dim_;
  Index value_dim_;
  Scratch scratch_;
  States cut_states_;
  States d_cut_states_;
  Tile gate_sums_;
};

}  // namespace

void delta_rule_backward(const DeltaRuleBackwardParams& params) {
  const DeltaRuleParams& rule = params.rule;
  if (rule.v.sizes[2] == 0) {  // No value head reads the queries and keys.
    clear(params.d_q);
    clear(params.d_k);
  }
  // Without tokens or states to see to, the size of the batch must cost nothing.
  DeltaRuleBackwardParams trimmed = params;
  const bool has_work = rule.v.sizes[2] > 0 && (rule.v.sizes[1] > 0 || params.d_initial_state);
  if (!has_work && !rule.cu_seqlens) trimmed.rule.v.sizes[0] = 0;
  Launch(trimmed).run();
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(delta_rule_backward);
