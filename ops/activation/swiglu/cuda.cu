// The packets of all rows are numbered in one sequence, so that no thread idles whatever the rows' length.

#include "activation/swiglu/kernel.h"
#include "cuda/launch.cuh"
#include "cuda/math.cuh"
#include "cuda/packets.cuh"
#include "cuda/rows.cuh"

namespace tegula::cuda {
namespace {

constexpr int kThreads = 256;

struct Problem {
  Rows gate, up, out;
  Divisor packets_per_row;
  Index packets;
};

template <class Form, int Depth>
__global__ void __launch_bounds__(1024) swiglu_kernel(const __grid_constant__ Problem problem) {
  const auto& [gate, up, out, packets_per_row, packets] = problem;
  const Index first = Index{blockIdx.x} * blockDim.x * Depth + threadIdx.x;

  std::array<typename Form::Bits, Depth> gates, ups;
  std::array<Index, Depth> targets;
  TEGULA_UNROLL
  for (int turn = 0; turn < Depth; ++turn) {
    const auto place = packets_per_row.divide(std::min(first + turn * Index{blockDim.x}, packets - 1));
    const auto offset_in = [&](const Rows& rows) {
      return rows.row_offset(place.quotient) + place.remainder * Form::kLength * Form::step(rows.col_stride());
    };
    gates[turn] = Form::load(gate, offset_in(gate));
    ups[turn] = Form::load(up, offset_in(up));
    targets[turn] = offset_in(out);
  }

  TEGULA_UNROLL
  for (int turn = 0; turn < Depth; ++turn) {
    const auto gating = Form::widen(gate, gates[turn]);
    auto values = Form::widen(up, ups[turn]);
    TEGULA_UNROLL
    for (int i = 0; i < Form::kLength; ++i) values[i] *= silu(gating[i]);
    if (first + turn * Index{blockDim.x} < packets) Form::store(out, targets[turn], values);
  }
}

template <class Form, int Depth>
void launch_swiglu(const SwigluParams& params, Queue& queue, int threads) {
  const Index per_row = params.out.row_length() / Form::kLength;
  const Index packets = params.out.row_count() * per_row;
  launch(queue, swiglu_kernel<Form, Depth>, {ceil_div(packets, Index{threads} * Depth), threads},
         {Rows(params.gate), Rows(params.up), Rows(params.out), Divisor(per_row), packets});
}

}  // namespace

void swiglu(const SwigluParams& params, Queue& queue) {
  with_packets(are_dense({&params.gate, &params.up, &params.out}, -1), params.out.dtype,
               [&]<class Form>(Form) { launch_swiglu<Form, Form::kLength == 1 ? 4 : 1>(params, queue, kThreads); });
}

}  // namespace tegula::cuda

TEGULA_CUDA_KERNEL(swiglu);
