// Kernels are compiled with sanitizers' instrumentation, but without their libraries. The build renames each call that
// this inserts, and a few of the C library, to `tegula_` and the name less its underscores.

#include <cstdlib>
#include <cstring>

#include "ascend/machine/core.h"
#include "ascend/traps.h"

namespace tegula::ascend {
namespace {

// The fiber has room beyond this for the largest frame that the build allows, and for the simulator.
constexpr Index kDeepestStack = Index{1} << 20;

[[gnu::noinline]] void check_memory(Core& core, Range addresses, bool writes, const Frame* frame) {
  const auto refuse = [&](const char* message) { stop_program(Kind::trap, frame, message); };
  GlobalMemory& global = core.machine().global;
  const Index tiles = core.buffers().start_of(Space::ub);
  const bool is_in_ub = contains(core.buffers().addresses(), {addresses.begin, addresses.begin + 1});
  if (is_in_ub) {
    addresses = {addresses.begin - tiles, addresses.end - tiles};
  } else if (const Region* region = global.find(addresses.begin).region; region != nullptr) {
    const bool is_allowed = region->use == Region::Use::variables || (region->use == Region::Use::constants && !writes);
    if (is_allowed && contains(region->real, addresses)) return;
    global.move_in(addresses.begin);
  }

  const SiteId site = core.enter("A plain access", frame);
  const std::byte* home = core.reach(is_in_ub ? Space::ub : Space::global, addresses, writes, site, Severity::fatal);
  if (home == nullptr) core.stop();
  core.leave();
  std::byte* used = pointer_to(addresses.begin);
  if (is_in_ub || home == used) return;
  // The pointer did not come as an argument, and so leads to where its tensor was before it moved.
  if (writes)
    refuse(
        "The simulator cannot follow plain accesses to one tensor both through an argument and through a stored "
        "pointer.");
  if (std::memcmp(used, home, addresses.size()) != 0) std::memcpy(used, home, addresses.size());
}

TEGULA_INLINE void check(const volatile void* pointer, std::size_t bytes, bool writes) {
  const auto* frame = TEGULA_THIS_FRAME;
  Core* core = Core::with_stack_at(frame);
  const Range addresses{address_of(pointer), static_cast<Index>(address_of(pointer) + bytes)};
  if (core == nullptr || bytes == 0 || (addresses.size() > 0 && contains(core->stack(), addresses))) return;
  check_memory(*core, addresses, writes, frame);
  asm volatile("");  // A tail call would take the frame away.
}

}  // namespace

#define TEGULA_HOOK(result, name) extern "C" TEGULA_API result tegula_##name

// At each branch of the program.
TEGULA_HOOK(void, sanitizer_cov_trace_pc)() {
  const auto* frame = TEGULA_THIS_FRAME;
  Core* core = Core::with_stack_at(frame);
  if (core == nullptr) return;
  if (address_of(frame) < core->stack().end - kDeepestStack) core->fail_for_stack(frame);
  if (!core->spend(1)) return;
  core->end_turn(core->enter("A branch", frame));
  core->leave();
}

#define TEGULA_ACCESS_HOOKS(bytes)                                                           \
  TEGULA_HOOK(void, tsan_read##bytes)(void* place) { check(place, bytes, false); }           \
  TEGULA_HOOK(void, tsan_write##bytes)(void* place) { check(place, bytes, true); }           \
  TEGULA_HOOK(void, tsan_unaligned_read##bytes)(void* place) { check(place, bytes, false); } \
  TEGULA_HOOK(void, tsan_unaligned_write##bytes)(void* place) { check(place, bytes, true); }

TEGULA_ACCESS_HOOKS(1)
TEGULA_ACCESS_HOOKS(2)
TEGULA_ACCESS_HOOKS(4)
TEGULA_ACCESS_HOOKS(8)
TEGULA_ACCESS_HOOKS(16)
TEGULA_HOOK(void, tsan_read_range)(void* place, std::size_t bytes) { check(place, bytes, false); }
TEGULA_HOOK(void, tsan_write_range)(void* place, std::size_t bytes) { check(place, bytes, true); }
TEGULA_HOOK(void, tsan_init)() {}
TEGULA_HOOK(void, tsan_vptr_read)(void* /*place*/) {}
TEGULA_HOOK(void, tsan_vptr_update)(void* /*place*/, void* /*table*/) {}

#define TEGULA_COPY_HOOK(name)                                              \
  TEGULA_HOOK(void*, name)(void* to, const void* from, std::size_t bytes) { \
    check(from, bytes, false);                                              \
    check(to, bytes, true);                                                 \
    return std::memmove(to, from, bytes);                                   \
  }
#define TEGULA_FILL_HOOK(name)                                       \
  TEGULA_HOOK(void*, name)(void* to, int value, std::size_t bytes) { \
    check(to, bytes, true);                                          \
    return std::memset(to, value, bytes);                            \
  }

TEGULA_COPY_HOOK(memcpy)
TEGULA_COPY_HOOK(memmove)
TEGULA_COPY_HOOK(tsan_memcpy)
TEGULA_COPY_HOOK(tsan_memmove)
TEGULA_FILL_HOOK(memset)
TEGULA_FILL_HOOK(tsan_memset)

// Launchers use atomics, through the standard library. The instrumentation replaces them, so they have to be done here.
// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define TEGULA_UPDATE_HOOK(bits, T, name, builtin)                                \
  TEGULA_HOOK(T, tsan_atomic##bits##_##name)(T * place, T value, int /*order*/) { \
    return builtin(place, value, __ATOMIC_SEQ_CST);                               \
  }
#define TEGULA_EXCHANGE_HOOK(bits, T, name)                                                                   \
  TEGULA_HOOK(int, tsan_atomic##bits##_compare_exchange_##name)(T * place, T * expected, T value, int, int) { \
    return __atomic_compare_exchange_n(place, expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);    \
  }
#define TEGULA_ATOMIC_HOOKS(bits, T)                                                                            \
  TEGULA_HOOK(T, tsan_atomic##bits##_load)(T * place, int) { return __atomic_load_n(place, __ATOMIC_SEQ_CST); } \
  TEGULA_HOOK(void, tsan_atomic##bits##_store)(T * place, T value, int) {                                       \
    __atomic_store_n(place, value, __ATOMIC_SEQ_CST);                                                           \
  }                                                                                                             \
  TEGULA_HOOK(T, tsan_atomic##bits##_compare_exchange_val)(T * place, T expected, T value, int, int) {          \
    return __sync_val_compare_and_swap(place, expected, value);                                                 \
  }                                                                                                             \
  TEGULA_EXCHANGE_HOOK(bits, T, strong)                                                                         \
  TEGULA_EXCHANGE_HOOK(bits, T, weak)                                                                           \
  TEGULA_UPDATE_HOOK(bits, T, exchange, __atomic_exchange_n)                                                    \
  TEGULA_UPDATE_HOOK(bits, T, fetch_add, __atomic_fetch_add)                                                    \
  TEGULA_UPDATE_HOOK(bits, T, fetch_sub, __atomic_fetch_sub)                                                    \
  TEGULA_UPDATE_HOOK(bits, T, fetch_and, __atomic_fetch_and)                                                    \
  TEGULA_UPDATE_HOOK(bits, T, fetch_or, __atomic_fetch_or)                                                      \
  TEGULA_UPDATE_HOOK(bits, T, fetch_xor, __atomic_fetch_xor)
// NOLINTEND(bugprone-macro-parentheses)

TEGULA_ATOMIC_HOOKS(8, std::uint8_t)
TEGULA_ATOMIC_HOOKS(16, std::uint16_t)
TEGULA_ATOMIC_HOOKS(32, std::uint32_t)
TEGULA_ATOMIC_HOOKS(64, std::uint64_t)
TEGULA_HOOK(void, tsan_atomic_thread_fence)(int /*order*/) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
TEGULA_HOOK(void, tsan_atomic_signal_fence)(int /*order*/) {}

TEGULA_HOOK(void, ubsan_handle_out_of_bounds)() {
  stop_program(Kind::out_of_bounds, TEGULA_THIS_FRAME, "An index is outside its array.");
}
TEGULA_HOOK(void, ubsan_handle_divrem_overflow)() {
  stop_program(Kind::trap, TEGULA_THIS_FRAME, "An integer is divided by zero.");
}
TEGULA_HOOK(void, ubsan_handle_missing_return)() {
  stop_program(Kind::trap, TEGULA_THIS_FRAME, "A function ends without returning its value.");
}
TEGULA_HOOK(void, abort)() { stop_program(Kind::trap, TEGULA_THIS_FRAME, "The program calls abort."); }
TEGULA_HOOK(void, exit)(int status) {
  if (!can_stop_program()) std::exit(status);
  stop_program(Kind::trap, TEGULA_THIS_FRAME, text("The program calls exit(", status, ")."));
}
TEGULA_HOOK(void, assert_fail)(const char* condition) {
  stop_program(Kind::trap, TEGULA_THIS_FRAME, text("The assertion `", condition, "` fails."));
}

}  // namespace tegula::ascend
