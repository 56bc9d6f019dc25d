// Chooses a kernel. Those here take any filter and any history, one element at a time.

#include "convolution/causal_conv1d/cuda_filter.cuh"
#include "cuda/divisor.cuh"
#include "cuda/launch.cuh"

namespace tegula::cuda {
namespace {

constexpr int kThreads = 256;

TEGULA_DEVICE Index thread_index() { return Index{blockIdx.x} * kThreads + threadIdx.x; }

// The history stands at the negative places.
TEGULA_DEVICE float load_token(const CausalConv1dParams& params, Index batch, Index channel, Index token) {
  const TensorView& history = params.history;
  if (token >= 0) return load(params.x, offset_of(params.x, batch, channel, token));
  return history ? load(history, offset_of(history, batch, channel, history.sizes[2] + token)) : 0;
}

TEGULA_DEVICE void convolve_element(const CausalConv1dParams& params, Index batch, Index channel, Index token) {
  const TensorView& seq_idx = params.seq_idx;
  const auto number_of = [&](Index other) {
    return seq_idx ? load_integer(seq_idx, offset_of(seq_idx, batch, std::max<Index>(other, 0))) : 0;
  };
  const Index own = number_of(token);
  const Index width = params.weight.sizes[1];
  float sum = params.bias ? load(params.bias, offset_of(params.bias, channel)) : 0;
  for (Index tap = 0, other = token + 1 - width; tap < width; ++tap, ++other) {
    const float weight = load(params.weight, offset_of(params.weight, channel, tap));
    const float value = load_token(params, batch, channel, other);
    if (number_of(other) == own) sum = fmaf(weight, value, sum);
  }
  store(params.out, offset_of(params.out, batch, channel, token), own < 0 ? 0 : params.silu ? silu_of_sum(sum) : sum);
}

// A thread for each output, in the order of memory.
__global__ void __launch_bounds__(kThreads)
    convolve_elements(const __grid_constant__ CausalConv1dParams params, Divisor inner_size, Divisor outer_size,
                      bool is_channels_first) {
  const auto [line, inner] = inner_size.divide(thread_index());
  const auto [batch, outer] = outer_size.divide(line);
  if (batch >= params.x.sizes[0]) return;
  convolve_element(params, batch, is_channels_first ? outer : inner, is_channels_first ? inner : outer);
}

// A thread for each channel gives the first `tokens` outputs, and then the new history. That goes from the oldest slot
// on, so in place it overwrites only what has been read.
__global__ void __launch_bounds__(kThreads)
    finish_ends(const __grid_constant__ CausalConv1dParams params, Divisor channels, Index tokens) {
  const auto [batch, channel] = channels.divide(thread_index());
  if (batch >= params.x.sizes[0]) return;
  for (Index token = 0; token < tokens; ++token) convolve_element(params, batch, channel, token);
  const TensorView& history = params.new_history;
  for (Index slot = 0; slot < history.sizes[2]; ++slot) {
    const float value = load_token(params, batch, channel, params.x.sizes[2] - history.sizes[2] + slot);
    store(history, offset_of(history, batch, channel, slot), value);
  }
}

// Returns how many of each channel's first outputs it has left without their history.
Index convolve(const CausalConv1dParams& params, Queue& queue) {
  const auto& sizes = params.x.sizes;
  const Index width = params.weight.sizes[1];
  const bool is_channels_first = params.out.strides[2] == 1 && sizes[2] > 1;
  if (width > kTaps || (is_channels_first && params.x.strides[2] != 1)) {
    launch(queue, convolve_elements, {ceil_div(sizes[0] * sizes[1] * sizes[2], kThreads), kThreads}, params,
           Divisor(sizes[is_channels_first ? 2 : 1]), Divisor(sizes[is_channels_first ? 1 : 2]), is_channels_first);
    return 0;
  }
  const Index left = params.history ? std::min(width - 1, sizes[2]) : 0;
  if (left < sizes[2]) (is_channels_first ? convolve_along_tokens : convolve_along_channels)(params, queue);
  return left;
}

}  // namespace

void causal_conv1d(const CausalConv1dParams& params, Queue& queue) {
  const Index rows = params.x.sizes[0] * params.x.sizes[1];
  if (rows == 0) return;
  if (params.weight.sizes[1] <= kTaps && can_step(params)) return step(params, queue);
  const Index left = convolve(params, queue);
  if (left > 0 || params.new_history.sizes[2] > 0) {
    launch(queue, finish_ends, {ceil_div(rows, kThreads), kThreads}, params, Divisor(params.x.sizes[1]), left);
  }
}

}  // namespace tegula::cuda

TEGULA_CUDA_KERNEL(causal_conv1d);
