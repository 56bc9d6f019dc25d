// Runs the phases that schedule.h describes.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>

#include "core/executor.h"
#include "linear_attention/delta_rule/cpu_advance.h"
#include "linear_attention/delta_rule/schedule.h"
#include "tile/rows.h"

namespace tegula::TEGULA_ISA {
namespace {

constexpr Index kFewestTokensForChunks = 3;

// Kernels can work on such a state where it lies.
std::optional<Tile> as_tile(const MatrixView& view) {
  if (view.data == nullptr || view.dtype != DType::f32 || view.col_stride != 1 || view.cols % Tile::kPadding != 0) {
    return std::nullopt;
  }
  return Tile{static_cast<float*>(view.data), view.rows, view.cols, view.row_stride};
}

// `from` and `to` may have null data: a state of zeros, and one that nobody wants.
void advance(const Head& head, Range tokens, const MatrixView& from, const MatrixView& to) {
  const DeltaRuleParams& params = head.params;
  const bool by_chunks = tokens.size() >= kFewestTokensForChunks && !params.gv && params.beta.rank != 4;

  // A single token takes less time than a copy of the state.
  const std::optional<Tile> start = as_tile(from);
  const std::optional<Tile> end = as_tile(to);
  if (tokens.size() == 1 && start && end) return advance_by_tokens(head, tokens, *start, *end);

  Scratch scratch;
  const Tile state = Tile::zeros(scratch, head.k.cols, head.cols.size());
  if (from.data != nullptr) tile::load(state, from);
  if (by_chunks) {
    advance_by_chunks(head, tokens, state);
  } else if (tokens.size() > 0) {
    advance_by_tokens(head, tokens, state, state);
  }
  if (to.data != nullptr) tile::store(to, state);
}

class Launch {
 public:
  Launch(const DeltaRuleParams& params, Index threads)
      : params_(params),
        schedule_(schedule_delta_rule(params, threads)),
        heads_(params.v.sizes[2]),
        key_dim_(params.k.sizes[3]),
        value_dim_(params.v.sizes[3]),
        transition_col_(round_up(value_dim_, Tile::kPadding)),
        summaries_(Tile::uninitialised(scratch_, schedule_.cuts * heads_ * key_dim_, transition_col_ + key_dim_)) {}

  // Fails, having written nothing, if a summary overflows. Keys that are too long can do that to M and not to the
  // state.
  bool run() const {
    if (schedule_.cuts > 0) {
      std::atomic<bool> finite{true};
      for_each_task(summaries_.cols, [&](const Segment& segment, Index head, Range cols) {
        if (!segment.is_last && !summarise(segment, head, cols)) finite = false;
      });
      if (!finite) return false;
      scan();
    }
    for_each_task(value_dim_, [this](const Segment& segment, Index head, Range cols) {
      const MatrixView to = segment.is_last ? state_of(params_.final_state, segment, head, cols) : MatrixView{};
      advance(Head(params_, segment.batch, head, cols, true), segment.tokens, incoming(segment, head, cols), to);
    });
    return true;
  }

 private:
  void for_each_task(Index total_cols, FunctionRef<void(const Segment&, Index, Range)> task) const {
    const Index slices = schedule_.slices;
    schedule_.run(std::ssize(schedule_.segments) * heads_ * slices, [&](Index index) {
      const Range cols = share(total_cols, slices, index % slices, DeltaRuleSchedule::kSliceUnit);
      if (cols.size() > 0) task(schedule_.segments[index / slices / heads_], index / slices % heads_, cols);
    });
  }

  // [B | M] of the segment that ends at this cut. The scan turns B into the state there.
  Tile summary(Index cut, Index head) const {
    const Index first = (cut * heads_ + head) * key_dim_;
    return summaries_.row_range({first, first + key_dim_});
  }

  static MatrixView state_of(const TensorView& states, const Segment& segment, Index head, Range cols) {
    return states ? segment.state_of(states, head).col_range(cols) : MatrixView{};
  }

  MatrixView incoming(const Segment& segment, Index head, Range cols) const {
    if (segment.is_first) return state_of(params_.initial_state, segment, head, cols);
    return summary(segment.cut - 1, head).col_range(cols);
  }

  // From zeros the values give B, and from the identity no values give M. Returns whether both are finite.
  bool summarise(const Segment& segment, Index head, Range cols) const {
    const Tile state = summary(segment.cut, head).col_range(cols);
    for (Index row = 0; row < key_dim_; ++row) {
      for (Index col = 0; col < round_up(state.cols, Tile::kPadding); ++col) {
        state[row][col] = cols.begin + col == transition_col_ + row ? 1 : 0;
      }
    }
    advance(Head(params_, segment.batch, head, cols, false), segment.tokens, state, state);
    float squares = 0;
    for (Index row = 0; row < key_dim_; ++row) squares += dot_rows(state[row], state[row], state.cols);
    return std::isfinite(squares);
  }

  void scan() const {
    const Index slices = ceil_div(value_dim_, DeltaRuleSchedule::kSliceUnit);
    parallel_for(heads_ * slices, [&](Index task) {
      const Index head = task / slices;
      const Range cols = share(value_dim_, slices, task % slices, DeltaRuleSchedule::kSliceUnit);
      Scratch scratch;
      const Tile state = Tile::zeros(scratch, key_dim_, cols.size());
      for (const Segment& segment : schedule_.segments) {
        const MatrixView from = segment.is_last ? MatrixView{} : incoming(segment, head, cols);
        if (from.data == nullptr) continue;
        tile::load(state, from);
        const Tile maps = summary(segment.cut, head);
        tile::mma(maps.col_range(cols), maps.col_range({transition_col_, maps.cols}), state, tile::Update::add);
      }
    });
  }

  const DeltaRuleParams& params_;
  DeltaRuleSchedule schedule_;
  Index heads_;
  Index key_dim_;
  Index value_dim_;
  Index transition_col_;
  Scratch scratch_;
  Tile summaries_;
};

}  // namespace

void delta_rule(const DeltaRuleParams& params) {
  const auto is_empty = [](const TensorView& view) { return !view || view.row_count() * view.row_length() == 0; };
  if (is_empty(params.out) && is_empty(params.final_state) && !params.cu_seqlens) return;
  // A schedule for one thread cuts no sequence.
  if (!Launch(params, thread_count()).run()) Launch(params, 1).run();
}

}  // namespace tegula::TEGULA_ISA

TEGULA_CPU_KERNEL(delta_rule);
