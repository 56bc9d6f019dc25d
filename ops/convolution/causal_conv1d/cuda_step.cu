// One token. The history is most of the traffic, and a channel's few slots make no whole packet. So a block copies the
// histories of some channels and batch entries to shared memory, where a thread for each channel shifts them.

#include "convolution/causal_conv1d/cuda_filter.cuh"
#include "cuda/divisor.cuh"
#include "cuda/launch.cuh"
#include "cuda/packets.cuh"

namespace tegula::cuda {
namespace {

constexpr int kChannels = 128;
constexpr int kEntries = 8;
constexpr int kMostSlots = 12;

// Each batch entry's history as dense lines, [B, lines, length]: one for all of it, or one for each slot.
TensorView lines_of(const TensorView& history) {
  TensorView lines = history.transposed(1, 2);
  if (history.strides[2] == 1 && history.strides[1] == history.sizes[2]) {
    lines.sizes = {history.sizes[0], 1, history.sizes[1] * history.sizes[2]};
    lines.strides[2] = 1;
  }
  return lines;
}

template <DType Type>
__global__ void __launch_bounds__(kChannels) step_tile(const __grid_constant__ CausalConv1dParams params,
                                                       const __grid_constant__ TensorView lines, Divisor tiles_across) {
  constexpr int kLength = kPacketBytes / size_of(Type);
  const TensorView& x = params.x;
  const auto [down, across] = tiles_across.divide(blockIdx.x);
  const Index first_entry = down * kEntries;
  const Index first_channel = across * kChannels;
  const int entries = within(x.sizes[0] - first_entry, kEntries);
  const int channels = within(x.sizes[1] - first_channel, kChannels);
  const int slots = static_cast<int>(params.history.sizes[2]);
  const int line_count = static_cast<int>(lines.sizes[1]);
  const int channel_stride = line_count == 1 ? slots : 1;
  const int slot_stride = line_count == 1 ? 1 : kChannels;

  const auto for_each_packet = [&](auto visit) {
    TEGULA_NO_UNROLL
    for (int entry = warp_index(); entry < entries; entry += kChannels / kWarp) {
      Stored<Type>* global =
          elements_of<Type>(lines) + offset_of(lines, first_entry + entry) + first_channel * channel_stride;
      Stored<Type>* shared = shared_memory<Stored<Type>>() + entry * slots * kChannels;
      TEGULA_NO_UNROLL
      for (int line = 0; line < line_count; ++line, global += lines.strides[1], shared += kChannels) {
        TEGULA_NO_UNROLL
        for (int i = lane_index() * kLength; i < channels * channel_stride; i += kWarp * kLength) {
          visit(reinterpret_cast<Words<4>&>(shared[i]), reinterpret_cast<Words<4>&>(global[i]));
        }
      }
    }
  };
  for_each_packet([](Words<4>& shared, const Words<4>& global) { copy_async(&shared, &global, true); });

  const int own = static_cast<int>(threadIdx.x);
  const Index channel = first_channel + std::min(own, channels - 1);
  std::array<Word, kEntries> tokens{};
  with_float_type(x.dtype, [&]<DType Input> {
    const Stored<Input>* token = elements_of<Input>(x) + offset_of(x, first_entry, channel);
    TEGULA_UNROLL
    for (int entry = 0; entry < kEntries; ++entry, token = advanced(token, x.strides[0])) {
      if (entry < entries) tokens[entry] = *token;
    }
  });
  const Filter filter = load_filters<1>(params, channel)[0];
  Floats<kEntries> values;
  with_float_type(x.dtype, [&]<DType Input> {
    TEGULA_UNROLL
    for (int entry = 0; entry < kEntries; ++entry) values[entry] = widen(tokens[entry], Input);
  });
  await_copies();
  __syncthreads();

  // Beyond the tensor's edges, this works on stale shared memory that goes nowhere.
  const auto kept = [&](int entry, int slot) -> Stored<Type>& {
    return shared_memory<Stored<Type>>()[entry * slots * kChannels + own * channel_stride + slot * slot_stride];
  };
  TEGULA_UNROLL
  for (int entry = 0; entry < kEntries; ++entry) {
    std::array<float, kTaps> taps;
    TEGULA_UNROLL
    for (int lag = 1; lag < kTaps; ++lag) taps[kTaps - 1 - lag] = widen(kept(entry, std::max(slots - lag, 0)), Type);
    taps.back() = values[entry];
    tokens[entry] = narrow<Type>(values[entry]);
    values[entry] = filter.apply(taps.data(), Visibility<false>(params), 0);
  }
  TEGULA_NO_UNROLL
  for (int slot = slots - 1; slot >= 0; --slot) {
    const std::array<Word, kEntries> newer = tokens;
    TEGULA_UNROLL
    for (int entry = 0; entry < kEntries; ++entry) tokens[entry] = kept(entry, slot);
    TEGULA_UNROLL
    for (int entry = 0; entry < kEntries; ++entry) kept(entry, slot) = static_cast<Stored<Type>>(newer[entry]);
  }
  __syncthreads();
  for_each_packet([](const Words<4>& shared, Words<4>& global) { global = shared; });

  if (own >= channels) return;
  activate(values, params.silu);
  with_float_type(x.dtype, [&]<DType Output> {
    Stored<Output>* result = elements_of<Output>(params.out) + offset_of(params.out, first_entry, channel);
    TEGULA_UNROLL
    for (int entry = 0; entry < kEntries; ++entry, result = advanced(result, params.out.strides[0])) {
      if (entry < entries) *result = narrow<Output>(values[entry]);
    }
  });
}

}  // namespace

bool can_step(const CausalConv1dParams& params) {
  const TensorView& history = params.history;
  if (params.x.sizes[2] != 1 || !history || history.data != params.new_history.data) return false;
  const TensorView lines = lines_of(history);
  return history.sizes[2] > 0 && history.sizes[2] <= kMostSlots && are_dense({&lines}, 2);
}

void step(const CausalConv1dParams& params, Queue& queue) {
  const TensorView& history = params.history;
  const Index across = ceil_div(history.sizes[1], kChannels);
  const auto bytes = static_cast<int>(history.sizes[2] * size_of(history.dtype) * kChannels * kEntries);
  with_float_type(history.dtype, [&]<DType Type> {
    launch(queue, step_tile<Type>, {ceil_div(history.sizes[0], kEntries) * across, kChannels, bytes}, params,
           lines_of(history), Divisor(across));
  });
}

}  // namespace tegula::cuda
