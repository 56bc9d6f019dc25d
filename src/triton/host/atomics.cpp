// Every atomic is sequentially consistent, which serves any `sem` and `scope`.

#include <bit>
#include <chrono>
#include <cstring>
#include <thread>

#include "triton/host/access.h"
#include "triton/host/narrow_floats.h"

namespace tegula::triton {
namespace {

template <class Word>
Word float_sum(Scalar type, Word a, Word b) {
  if constexpr (sizeof(Word) >= 4) {
    using Float = std::conditional_t<sizeof(Word) == 4, float, double>;
    return std::bit_cast<Word>(std::bit_cast<Float>(a) + std::bit_cast<Float>(b));
  } else {
    const FloatFormat format = FloatFormat::of(type);
    return static_cast<Word>(format.encode(format.decode(a) + format.decode(b)));
  }
}

template <class Word>
Word updated(Atomic kind, Scalar type, Word old, Word value) {
  using Signed = std::make_signed_t<Word>;
  switch (kind) {
    case Atomic::bit_and: return old & value;
    case Atomic::bit_or: return old | value;
    case Atomic::bit_xor: return old ^ value;
    case Atomic::add: return old + value;
    case Atomic::fadd: return float_sum(type, old, value);
    case Atomic::max: return std::max(static_cast<Signed>(old), static_cast<Signed>(value));
    case Atomic::min: return std::min(static_cast<Signed>(old), static_cast<Signed>(value));
    case Atomic::umax: return std::max(old, value);
    case Atomic::umin: return std::min(old, value);
    default: return value;
  }
}

template <class Word>
bool exchange(Word* place, Word& old, Word value) {
  return __atomic_compare_exchange_n(place, &old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

// It reads at least once.
template <class Word>
bool poll(const Word* place, Word value, std::chrono::steady_clock::time_point start, const void* nanoseconds) {
  while (__atomic_load_n(place, __ATOMIC_SEQ_CST) != value) {
    const auto waited = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
    if (nanoseconds != nullptr && waited >= *static_cast<const std::int64_t*>(nanoseconds)) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace

void atomic(const Program& program, const Access& access, Atomic kind, const void* values, const void* expected,
            void* results) {
  check_lanes(program, access, kind != Atomic::load && kind != Atomic::poll);
  const auto start = kind == Atomic::poll ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point{};
  with_word(access.type, [&]<class Word>(Word /*word*/) {
    const auto on_lane = [&](Index lane, Word* place) {
      const Word value = values == nullptr ? 0 : static_cast<const Word*>(values)[lane];
      if (kind == Atomic::poll) {
        static_cast<bool*>(results)[lane] = poll(place, value, start, expected);
        return;
      }
      Word old =
          kind == Atomic::cas ? static_cast<const Word*>(expected)[lane] : __atomic_load_n(place, __ATOMIC_SEQ_CST);
      if (kind == Atomic::cas) exchange(place, old, value);
      while (kind < Atomic::cas && !exchange(place, old, updated(kind, access.type, old, value))) continue;
      static_cast<Word*>(results)[lane] = old;
    };
    const Walk walk(
        access,
        [&](Index first, Index count, Index address, Index stride) {
          for (Index lane = 0; lane < count; ++lane)
            on_lane(first + lane, reinterpret_cast<Word*>(pointer_to(address + lane * stride)));
        },
        [&](Index first, Index count) { std::fill_n(static_cast<Word*>(results) + first, count, 0); });
  });
}

}  // namespace tegula::triton
