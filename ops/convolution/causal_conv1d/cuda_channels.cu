// Channels-last. A thread keeps the filters of a packet of channels in registers, and slides a window down a run of
// tokens, which it loads several at a time.

#include "convolution/causal_conv1d/cuda_filter.cuh"
#include "cuda/divisor.cuh"
#include "cuda/launch.cuh"
#include "cuda/packets.cuh"

namespace tegula::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kBlocksAtOnce = 4;
constexpr int kChannels = 4;
constexpr int kTokensAtOnce = 8;
// A longer run spends less on its filters and on the tokens before it, but a grid of few runs ends unevenly.
constexpr int kLongestRun = 64;
constexpr int kWavesWanted = 4;

struct Runs {
  Divisor packets, per_entry;
  int length;
};

template <class Form, bool Packed>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce)
    slide(const __grid_constant__ CausalConv1dParams params, const __grid_constant__ Runs runs) {
  constexpr int kLength = Form::kLength;
  const TensorView& x = params.x;
  const auto [run, packet] = runs.packets.divide(Index{blockIdx.x} * kThreads + threadIdx.x);
  const auto [batch, run_in_entry] = runs.per_entry.divide(run);
  if (batch >= x.sizes[0]) return;
  const Index channel = packet * kLength;
  const Index begin = run_in_entry * runs.length;
  const int count = within(x.sizes[2] - begin, runs.length);
  Index from = offset_of(x, batch, channel, begin);
  Index to = offset_of(params.out, batch, channel, begin);

  std::array<typename Form::Bits, kTaps - 1> earlier{};
  TEGULA_UNROLL
  for (int i = 0; i < kTaps - 1; ++i) {
    if (begin > 0) earlier[i] = Form::load(x, from - (kTaps - 1 - i) * x.strides[2]);
  }
  std::array<typename Form::Bits, kTokensAtOnce> coming{};
  const auto load_coming = [&](int left) {
    TEGULA_UNROLL
    for (int i = 0; i < kTokensAtOnce; ++i, from += x.strides[2]) {
      if (i < left) coming[i] = Form::load(x, from);
    }
  };
  load_coming(count);
  const auto filters = load_filters<kLength>(params, channel);

  std::array<std::array<float, kTaps>, kLength> windows;
  TEGULA_UNROLL
  for (int i = 0; i < kTaps - 1; ++i) {
    const Floats<kLength> values = Form::widen(x, earlier[i]);
    TEGULA_UNROLL
    for (int c = 0; c < kLength; ++c) windows[c][i] = values[c];
  }

  Visibility<Packed> visibility(params);
  TEGULA_NO_UNROLL
  for (int left = count; left > 0; left -= kTokensAtOnce) {
    visibility.template look_up<kTokensAtOnce>(params.seq_idx, batch, begin + (count - left));
    const auto current = coming;
    load_coming(left - kTokensAtOnce);
    TEGULA_UNROLL
    for (int i = 0; i < kTokensAtOnce; ++i, to += params.out.strides[2]) {
      Floats<kLength> values = Form::widen(x, current[i]);
      TEGULA_UNROLL
      for (int c = 0; c < kLength; ++c) {
        windows[c].back() = values[c];
        values[c] = filters[c].apply(windows[c].data(), visibility, i);
        TEGULA_UNROLL
        for (int tap = 0; tap < kTaps - 1; ++tap) windows[c][tap] = windows[c][tap + 1];
      }
      activate(values, params.silu);
      if (i < left) Form::store(params.out, to, values);
    }
  }
}

}  // namespace

void convolve_along_channels(const CausalConv1dParams& params, Queue& queue) {
  const TensorView& x = params.x;
  const Index threads_wanted = Index{kWavesWanted} * kBlocksAtOnce * kThreads * limits_of(queue).multiprocessors;
  const auto launch_as = [&]<class Form>(Form) {
    const Index packets = x.sizes[1] / Form::kLength;
    const Index fair_length = ceil_div(x.sizes[0] * packets * x.sizes[2], threads_wanted);
    const int length = static_cast<int>(std::min<Index>(round_up(fair_length, kTokensAtOnce), kLongestRun));
    const Index per_entry = ceil_div(x.sizes[2], length);
    launch(queue, params.seq_idx ? slide<Form, true> : slide<Form, false>,
           {ceil_div(x.sizes[0] * per_entry * packets, kThreads), kThreads}, params,
           {Divisor(packets), Divisor(per_entry), length});
  };
  if (!are_dense({&x, &params.out}, 1, kChannels * size_of(x.dtype))) return launch_as(SingleElements{});
  with_float_type(x.dtype, [&]<DType Type> { launch_as(DensePackets<Type, kChannels>{}); });
}

}  // namespace tegula::cuda
