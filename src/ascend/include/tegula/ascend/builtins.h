#pragma once

// What the vendor's compiler knows without any header. The build puts this before every kernel file.

#include <stddef.h>  // NOLINT(modernize-deprecated-headers): kernels use these names without std::
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

#include <type_traits>

#include "tegula/ascend/abi.h"
#include "tegula/ascend/half.h"
#include "tegula/ascend/launch.h"

// The build tells device functions from launchers by this word, and then removes it.
#ifndef TEGULA_ON_DEVICE
#define TEGULA_ON_DEVICE
#endif

// For the few functions that every instruction calls. They touch only their own objects and never loop for long, so
// they go without the instrumentation, which would cost more than the instruction.
#ifdef __clang__
#define TEGULA_UNWATCHED __attribute__((no_sanitize("thread", "coverage")))
#else
#define TEGULA_UNWATCHED __attribute__((no_sanitize("thread"), no_sanitize_coverage))
#endif

// NOLINTBEGIN(bugprone-reserved-identifier,performance-enum-size): the language is the vendor's
#define __global__ TEGULA_ON_DEVICE
#define __aicore__ TEGULA_ON_DEVICE
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __in__
#define __out__
#define __tf__
#define __builtin_trap() ::tegula::ascend::trap("__builtin_trap")

enum pipe_t : int { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL };
enum event_t : int { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
enum cache_line_t : int { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum dcci_dst_t : int { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum mem_dsb_t : int { DSB_ALL, DSB_DDR, DSB_UB, DSB_SEQ };
// NOLINTEND(bugprone-reserved-identifier,performance-enum-size)

TEGULA_UNWATCHED inline int64_t get_block_idx() { return block_idx; }
TEGULA_UNWATCHED inline int64_t get_block_num() { return block_num; }
TEGULA_UNWATCHED inline int64_t get_subblockid() { return tegula_ascend_subblock_id; }
TEGULA_UNWATCHED inline int64_t get_subblockdim() { return tegula_ascend_subblock_count; }

TEGULA_UNWATCHED inline void set_flag(pipe_t from, pipe_t to, int64_t id) {
  tegula::ascend::instruction::set_flag(tegula::ascend::Pipe(from), tegula::ascend::Pipe(to), id);
}
TEGULA_UNWATCHED inline void wait_flag(pipe_t from, pipe_t to, int64_t id) {
  tegula::ascend::instruction::wait_flag(tegula::ascend::Pipe(from), tegula::ascend::Pipe(to), id);
}
TEGULA_UNWATCHED inline void pipe_barrier(pipe_t pipe) {
  tegula::ascend::instruction::pipe_barrier(tegula::ascend::Pipe(pipe));
}

inline void ffts_cross_core_sync(pipe_t pipe, uint64_t config) {
  tegula::ascend::instruction::signal_cores("ffts_cross_core_sync", tegula::ascend::Pipe(pipe), config);
}
inline void wait_flag_dev(pipe_t pipe, int64_t id) {
  tegula::ascend::instruction::wait_for_cores("wait_flag_dev", tegula::ascend::Pipe(pipe), id);
}
inline void wait_flag_dev(int64_t id) { wait_flag_dev(PIPE_S, id); }
inline void set_intra_block(pipe_t pipe, int64_t id) {
  tegula::ascend::instruction::signal_partner("set_intra_block", tegula::ascend::Pipe(pipe), id);
}
inline void wait_intra_block(pipe_t pipe, int64_t id) {
  tegula::ascend::instruction::wait_for_partner("wait_intra_block", tegula::ascend::Pipe(pipe), id);
}

// These set up state that only raw intrinsics read, or flush a cache that the simulator does not have.
inline void set_mask_norm() {}
inline void set_vector_mask(uint64_t /*high*/, uint64_t /*low*/) {}
inline void set_atomic_none() {}
inline void set_padding(uint64_t /*value*/) {}
inline void set_ffts_base_addr(uint64_t /*address*/) {}
inline void dcci(const volatile void* /*address*/, int /*lines*/, int /*target*/ = CACHELINE_ALL) {}
inline void dsb(int /*scope*/) {}

template <class A, class B>
constexpr std::common_type_t<A, B> min(A a, B b) {
  using Common = std::common_type_t<A, B>;
  return Common(b) < Common(a) ? Common(b) : Common(a);
}

template <class A, class B>
constexpr std::common_type_t<A, B> max(A a, B b) {
  using Common = std::common_type_t<A, B>;
  return Common(a) < Common(b) ? Common(b) : Common(a);
}
