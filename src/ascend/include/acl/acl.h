#pragma once

// The few calls of the vendor's runtime that launchers make. Memory from aclrtMalloc counts as global memory.

#include <cstddef>
#include <cstdint>

using aclError = int;
using aclrtStream = void*;

inline constexpr aclError ACL_SUCCESS = 0;

enum aclrtMemMallocPolicy : std::uint8_t {
  ACL_MEM_MALLOC_HUGE_FIRST,
  ACL_MEM_MALLOC_HUGE_ONLY,
  ACL_MEM_MALLOC_NORMAL_ONLY
};

extern "C" __attribute__((visibility("default"))) void* tegula_ascend_allocate(std::size_t bytes);
extern "C" __attribute__((visibility("default"))) void tegula_ascend_free(void* memory);

inline aclError aclrtMalloc(void** memory, std::size_t bytes, aclrtMemMallocPolicy /*policy*/) {
  *memory = tegula_ascend_allocate(bytes);
  return *memory == nullptr ? 1 : ACL_SUCCESS;
}

inline aclError aclrtFree(void* memory) {
  tegula_ascend_free(memory);
  return ACL_SUCCESS;
}

// A launch has ended by the time that it returns.
inline aclError aclrtSynchronizeStream(aclrtStream /*stream*/) { return ACL_SUCCESS; }
