#pragma once

// tl.dot. The cube core serves its block's two vector cores, and so need not follow their control flow, which may
// depend on data that it never sees. In each round both post a request, and it multiplies what they ask for.

#include "npu/cube.h"
#include "npu/triton/memory.h"

namespace tegula::npu::triton {

// One vector core's part of the workspace: two requests, used in turn, and then the matrices of a product.
struct Desk {
  static constexpr int kRequestBytes = 512, kIdle = 0;

  i64 address;

  AICORE Desk(const Workspace& workspace, Index core)
      : address(static_cast<i64>(workspace.address) + (2 * Index{get_block_idx()} + core) * workspace.slot_bytes) {}

  AICORE i64 request(Index round) const { return address + round % 2 * kRequestBytes; }
  AICORE i64 matrices() const { return address + 2 * kRequestBytes; }
};

// [M, K] by [K, N]. A transposed operand lies as [K, M], or [N, K].
template <int kNumber, class T, int M, int N, int K, bool kIsATransposed, bool kIsBTransposed>
struct Product {
  using Operand = T;
  static constexpr int kRequest = kNumber;
  static constexpr Index kB = Index{4} * M * K, kC = kB + Index{4} * K * N;

  AICORE static void run(const Desk& desk) {
    constexpr DType kType = std::is_same_v<T, f16> ? DType::f16 : std::is_same_v<T, bf16> ? DType::bf16 : DType::f32;
    const auto start = static_cast<std::uint64_t>(desk.matrices());
    Cube<T, least(most(M, 16), 128), least(most(N, 16), 128), 128, 32> cube;
    cube.multiply({start + kC, M, N, N, DType::f32, false, true},
                  {start, M, K, kIsATransposed ? M : K, kType, kIsATransposed, true},
                  {start + kB, K, N, kIsBTransposed ? K : N, kType, kIsBTransposed, true});
  }
};

template <class... Products>
AICORE inline void serve_products(const Workspace& workspace) {
  const Partners partners(0);
  for (Index round = 0, busy = 1; busy > 0; ++round) {
    partners.wait();
    order<PIPE_MTE2, PIPE_S>();
    busy = 0;
    for (Index core = 0; core < 2; ++core) {
      const Desk desk(workspace, core);
      __gm__ i32* place = elements_of<i32>({static_cast<std::uint64_t>(desk.request(round))});
      dcci(place, SINGLE_CACHE_LINE);
      const i32 request = *place;
      busy += request != Desk::kIdle;
      ((request == Products::kRequest ? Products::run(desk) : void()), ...);
    }
    partners.signal();
  }
}

// A vector core's side.
template <class Transfers>
class Products {
 public:
  AICORE Products(Transfers& memory, const Workspace& workspace)
      : memory_(memory), own_(workspace, get_subblockid()), other_(workspace, 1 - get_subblockid()) {}
  Products(const Products&) = delete;
  Products& operator=(const Products&) = delete;

  // The cube core hears from both vector cores or from neither, so this one keeps step until the other is done too.
  AICORE ~Products() {
    do ask(Desk::kIdle);
    while (memory_.template read<i32>(other_.request(round_ - 1)) != Desk::kIdle);
  }

  template <class P, class A, class B>
  AICORE void multiply(A a, B b) {
    using T = typename P::Operand;
    memory_.template store<T>(dense_window<T, A::kRows, A::kCols>(own_.matrices()), a, 0);
    memory_.template store<T>(dense_window<T, B::kRows, B::kCols>(own_.matrices() + P::kB), b, 0);
    ask(P::kRequest);
  }

  // The last product.
  template <class P, bool kAdds, class X>
  AICORE void fetch(X to) {
    memory_.template load<f32, kAdds>(to, dense_window<f32, X::kRows, X::kCols>(own_.matrices() + P::kC));
  }

 private:
  AICORE void ask(i32 request) {
    memory_.template write<i32>(own_.request(round_++), request);
    // That has waited for every earlier store.
    memory_.forget_stores();
    partners_.signal();
    partners_.wait();
  }

  Transfers& memory_;
  Desk own_, other_;
  Partners partners_{0};
  Index round_ = 0;
};

}  // namespace tegula::npu::triton
