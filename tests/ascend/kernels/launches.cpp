// Every way to write a launch, and every type that a launcher may take.

#include <acl/acl.h>
#include <runtime/rt.h>

#include <cassert>
#include <cstdlib>
#include <pto/pto-inst.hpp>
#include <stdexcept>

namespace outer {

template <class T, int Factor = 1>
__global__ AICORE void append(__gm__ T* list, T value) {
  if (get_block_idx() > 0) return;
  list[0] += 1;
  list[static_cast<int>(list[0])] = value * Factor;
}

}  // namespace outer

// The two copies of this function must stay apart.
inline AICORE int own_side() {
#ifdef __DAV_CUBE__
  return 10;
#else
  return 20;
#endif
}

extern "C" __global__ AICORE void tell_indices(__gm__ int64_t* table) {
  const int64_t seat = get_subblockdim() == 2 ? 1 + get_subblockid() : 0;
  table[3 * block_idx + seat] = 100 * block_num + own_side() + get_subblockid();
}

struct Tiling {
  half scale;
  int place;
};

__global__ AICORE void put(__gm__ float* list, Tiling tiling) { list[tiling.place] = tiling.scale; }

template <int... Factors>
void append_each(int32_t* list) {
  (outer::append<int32_t, Factors><<<1, nullptr, nullptr>>>(list, 1), ...);
}

extern "C" {

void launch_indices(uint32_t blocks, int64_t* table) { tell_indices<<<blocks, nullptr, nullptr>>>(table); }

// Not a launch: append<<<1, nullptr, stream>>>(list, 0);
int launch_forms(void* stream, int32_t* list) {
  const char* not_a_launch = "append<<<1, nullptr, stream>>>(list, 0)";
  outer::append<<<(8 >> 2), nullptr, stream>>>(list, 7);
  // clang-format off
  ::outer::append<int32_t, (3 > 2) + 1>
      <<<1,
         nullptr, stream>>>
      (list, 4);
  // clang-format on
  append_each<5, 6>(list);
  return not_a_launch[6];
}

void launch_with_own_memory(int32_t* list) {
  void* memory = nullptr;
  uint64_t address = 0;
  uint32_t bytes = 0;
  rtGetC2cCtrlAddr(&address, &bytes);
  aclrtMalloc(&memory, 2 * sizeof(int32_t), ACL_MEM_MALLOC_HUGE_FIRST);
  outer::append<<<1, nullptr, nullptr>>>(static_cast<int32_t*>(memory), 9);
  aclrtSynchronizeStream(nullptr);
  list[0] = static_cast<int32_t*>(memory)[1];
  aclrtFree(memory);
}

void launch_struct(float* list) { put<<<1, nullptr, nullptr>>>(list, Tiling{1.5, 1}); }

double add_up(bool flag, int8_t small, uint32_t count, int64_t large, half narrow, float real, const float* data) {
  return static_cast<double>(flag) + small + count + large + narrow + real + (data == nullptr ? 0 : *data);
}

void give_up(bool throws) {
  if (throws) throw std::runtime_error("no such size");
  assert(throws);
}

void leave(int status) { std::exit(status); }

}  // extern "C"
