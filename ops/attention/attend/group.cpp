#include "attention/attend/group.h"

#include <algorithm>
#include <string>

#include "core/error.h"

namespace tegula {
namespace {

Index block_at(const TensorView& tables, Index sequence, Index page) {
  return tables.select(0, sequence).integer(page);
}

float float_at(const TensorView& vector, Index index) {
  float value = 0;
  tile::load({&value, 1, 1, 1}, vector.matrix().block(0, index, 1, 1));
  return value;
}

Index checked_length(const AttentionParams& params, Index sequence) {
  const Index length = params.context_lens.integer(sequence);
  const Index room = params.block_tables.sizes[1] * params.k.sizes[1];
  if (length < 0 || length > room) {
    refuse(params.op, "context_lens", "from 0 to the " + std::to_string(room) + " tokens that a block table holds",
           std::to_string(length) + " at index " + std::to_string(sequence));
  }
  return length;
}

// A server may have freed the blocks that no window reaches.
void check_blocks(const AttentionParams& params, const AttendedSequence& sequence) {
  const Group group(params, sequence, 0);
  const Range keys = group.row_count() > 0 ? group.keys_of_any({0, group.row_count()}) : Range{};
  if (keys.size() == 0) return;
  for (Index page = keys.begin / params.k.sizes[1]; page * params.k.sizes[1] < keys.end; ++page) {
    const Index block = block_at(params.block_tables, sequence.number, page);
    if (block < 0 || block >= params.k.sizes[0]) {
      refuse(params.op, "block_tables", "block ids from 0 to below " + std::to_string(params.k.sizes[0]),
             std::to_string(block) + " at [" + std::to_string(sequence.number) + ", " + std::to_string(page) + "]");
    }
  }
}

void check_mask(const AttentionParams& params, const AttendedSequence& sequence) {
  const auto& sizes = params.mask.sizes;
  const Index queries = sequence.queries.tokens.size();
  const Index keys = sequence.keys.tokens.size();
  if ((sizes[2] != 1 && sizes[2] < queries) || (sizes[3] != 1 && sizes[3] < keys)) {
    refuse(params.op, "attn_mask", "large enough for " + std::to_string(queries) + " x " + std::to_string(keys),
           std::to_string(sizes[2]) + " x " + std::to_string(sizes[3]));
  }
}

}  // namespace

std::vector<AttendedSequence> list_sequences(const AttentionParams& params) {
  const Sequences queries(params.op, params.cu_seqlens_q, params.q.sizes[0], params.q.sizes[1], "cu_seqlens_q");
  const Sequences keys(params.op, params.cu_seqlens_k, params.k.sizes[0], params.k.sizes[1], "cu_seqlens_k");
  std::vector<AttendedSequence> list;
  list.reserve(queries.count());
  for (Index number = 0; number < queries.count(); ++number) {
    list.push_back(
        {number, queries[number], params.block_tables ? Span{0, {0, checked_length(params, number)}} : keys[number]});
  }
  for (const AttendedSequence& sequence : list) {
    if (params.block_tables) check_blocks(params, sequence);
    if (params.mask) check_mask(params, sequence);
  }
  return list;
}

Group::Group(const AttentionParams& params, const AttendedSequence& sequence, Index key_head)
    : params_(params),
      sequence_(sequence),
      key_head_(key_head),
      heads_(params.q.sizes[2] / std::max<Index>(params.k.sizes[2], 1)) {}

Index Group::place_of(Index row) const {
  return row / heads_ + sequence_.keys.tokens.size() - sequence_.queries.tokens.size();
}

Range Group::window(Index first_row, Index last_row) const {
  const Index count = sequence_.keys.tokens.size();
  const Index first = place_of(first_row);
  const Index last = place_of(last_row);
  const bool reaches_start = params_.window_left < 0 || params_.window_left >= first;
  const bool reaches_end = params_.window_right < 0 || params_.window_right >= count - last;
  const Index begin = reaches_start ? 0 : first - params_.window_left;
  return {begin, std::max(begin, reaches_end ? count : last + params_.window_right + 1)};
}

Range Group::keys_of_any(Range rows) const { return window(rows.begin, rows.end - 1); }

Range Group::keys_of_all(Range rows) const { return window(rows.end - 1, rows.begin); }

float Group::slope_of(Index row) const {
  return float_at(params_.alibi_slopes.select(0, sequence_.number), key_head_ * heads_ + row % heads_);
}

TensorView Group::rows_of(const TensorView& tensor, const Span& span) const {
  TensorView rows = tensor.select(0, span.batch);
  rows.data = rows.select(0, span.tokens.begin).select(0, key_head_ * heads_).data;
  rows.sizes[0] = span.tokens.size();
  rows.sizes[1] = heads_;
  return heads_ == 1 ? rows.select(1, 0) : rows;
}

TensorView Group::mask() const {
  TensorView mask = params_.mask.transposed(1, 2);
  for (int dim = 0; dim < 4; ++dim) {
    if (mask.sizes[dim] == 1) mask.strides[dim] = 0;
  }
  mask.sizes[3] = sequence_.keys.tokens.size();
  return rows_of(mask, {sequence_.number, {0, sequence_.queries.tokens.size()}});
}

void Group::locate(KeyRows& keys, KeyRows& values, Range range) const {
  locate(keys, params_.k, params_.k_scale, range);
  locate(values, params_.v, params_.v_scale, range);
}

void Group::locate(KeyRows& target, const TensorView& tensor, const TensorView& scales, Range range) const {
  target.count = range.size();
  target.width = tensor.sizes[3];
  target.stride = tensor.strides[3];
  target.dtype = tensor.dtype;
  if (scales) target.scales.fill(0);

  const Index bytes = size_of(tensor.dtype);
  const Index page_size = tensor.sizes[1];
  for (Index done = 0; done < range.size();) {
    const Index key = range.begin + done;
    const bool is_paged = static_cast<bool>(params_.block_tables);
    const Index block =
        is_paged ? block_at(params_.block_tables, sequence_.number, key / page_size) : sequence_.keys.batch;
    const Index first = is_paged ? key % page_size : sequence_.keys.tokens.begin + key;
    const Index count = std::min(range.size() - done, page_size - first);
    const auto* start = static_cast<const std::byte*>(tensor.data) +
                        (block * tensor.strides[0] + first * tensor.strides[1] + key_head_ * tensor.strides[2]) * bytes;
    for (Index row = 0; row < count; ++row) target.rows[done + row] = start + row * tensor.strides[1] * bytes;
    if (scales) {
      const MatrixView page = scales.select(2, key_head_).matrix();
      tile::load({&target.scales[done], 1, count, count}, page.block(block, first, 1, count));
    }
    done += count;
  }
  std::fill(target.rows.begin() + range.size(), target.rows.end(), target.rows[range.size() - 1]);
}

}  // namespace tegula
