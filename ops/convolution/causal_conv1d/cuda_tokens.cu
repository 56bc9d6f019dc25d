// Channels-first. A thread takes the same packet of tokens from a few channels, with the tokens just before it. Rows
// are cut where `out` is aligned, so whatever their length, only their ends move element by element.

#include <cstdint>

#include "convolution/causal_conv1d/cuda_filter.cuh"
#include "cuda/divisor.cuh"
#include "cuda/launch.cuh"
#include "cuda/packets.cuh"

namespace tegula::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kBlocksAtOnce = 8;
constexpr int kRows = 4;

template <class Element>
TEGULA_DEVICE int elements_past_alignment(const Element* element) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(element) % kPacketBytes / sizeof(Element));
}

// A thread's channels lie a packet's length apart, so that their rows are all aligned alike.
template <DType Type, bool Packed>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce)
    convolve_packets(const __grid_constant__ CausalConv1dParams params, Divisor packets, Divisor groups) {
  constexpr int kLength = kPacketBytes / size_of(Type);
  constexpr int kPerWord = Type == DType::f32 ? 1 : 2;
  using Own = DensePackets<Type, kLength>;
  using Earlier = DensePackets<Type, kTaps>;
  const TensorView& x = params.x;
  const TensorView& out = params.out;
  const auto [line, packet] = packets.divide(Index{blockIdx.x} * kThreads + threadIdx.x);
  const auto [batch, group] = groups.divide(line);
  const Index channel = (group & -kLength) * kRows + (group & (kLength - 1));
  const int rows = (within(x.sizes[1] - channel, kRows * kLength) + kLength - 1) / kLength;
  Index to = offset_of(out, batch, channel);
  const Index first = packet * kLength - elements_past_alignment(elements_of<Type>(out) + to);
  to += first;
  const Index from = offset_of(x, batch, channel) + first;
  // The row's ends, seen from the packet's first token.
  const int begin = within(kTaps - first, kTaps + kLength) - kTaps;
  const int end = within(x.sizes[2] - first, kLength);
  if (batch >= x.sizes[0] || rows == 0 || end == 0) return;
  const bool is_whole = begin <= 0 && end == kLength;

  std::array<typename Own::Bits, kRows> own{};
  std::array<typename Earlier::Bits, kRows> earlier{};
  if (is_whole && begin % kTaps == 0 && elements_past_alignment(elements_of<Type>(x) + from) == 0) {
    TEGULA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Index offset = from + row * (kLength * x.strides[1]);
      if (row < rows) own[row] = Own::load(x, offset);
      if (row < rows && begin < 0) earlier[row] = Earlier::load(x, offset - kTaps);
    }
  } else {
    const Stored<Type>* source = elements_of<Type>(x) + from;
    TEGULA_UNROLL
    for (int row = 0; row < kRows; ++row, source += row < rows ? kLength * x.strides[1] : 0) {
      TEGULA_UNROLL
      for (int i = 1 - kTaps; i < kLength; ++i) {
        Word& word = i < 0 ? earlier[row][(kTaps + i) / kPerWord] : own[row][i / kPerWord];
        word |= (i >= begin && i < end ? Word{source[i]} : 0) << (kTaps + i) % kPerWord * 16;
      }
    }
  }
  Visibility<Packed> visibility(params);
  visibility.template look_up<kLength>(params.seq_idx, batch, first);
  const auto filters = load_filters<kRows>(params, channel, kLength, rows);

  TEGULA_UNROLL
  for (int row = 0; row < kRows; ++row, to += kLength * out.strides[1]) {
    const Floats<kTaps> before = Earlier::widen(x, earlier[row]);
    Floats<kLength> values = Own::widen(x, own[row]);
    std::array<float, kTaps - 1 + kLength> window;
    TEGULA_UNROLL
    for (int i = 1 - kTaps; i < kLength; ++i) window[kTaps - 1 + i] = i < 0 ? before[kTaps + i] : values[i];
    TEGULA_UNROLL
    for (int i = 0; i < kLength; ++i) values[i] = filters[row].apply(&window[i], visibility, i);
    activate(values, params.silu);

    if (row < rows && is_whole) Own::store(out, to, values);
    if (row < rows && !is_whole) {
      TEGULA_UNROLL
      for (int i = 0; i < kLength; ++i) {
        if (i >= begin && i < end) elements_of<Type>(out)[to + i] = narrow<Type>(values[i]);
      }
    }
  }
}

}  // namespace

void convolve_along_tokens(const CausalConv1dParams& params, Queue& queue) {
  const TensorView& out = params.out;
  with_float_type(out.dtype, [&]<DType Type> {
    constexpr Index kLength = kPacketBytes / size_of(Type);
    const Index packets = ceil_div(out.sizes[2] + (is_vectorisable(out, 2, kLength) ? 0 : kLength - 1), kLength);
    const Index groups = std::min(ceil_div(out.sizes[1], kRows * kLength) * kLength, out.sizes[1]);
    launch(queue, params.seq_idx ? convolve_packets<Type, true> : convolve_packets<Type, false>,
           {ceil_div(out.sizes[0] * groups * packets, kThreads), kThreads}, params, Divisor(packets), Divisor(groups));
  });
}

}  // namespace tegula::cuda
