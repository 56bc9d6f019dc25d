#pragma once

// What the build turns `kernel<<<blocks, nullptr, stream>>>` into, and how it describes a launcher to Python.

#include <array>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "tegula/ascend/abi.h"
#include "tegula/ascend/half.h"

namespace tegula::ascend {

#ifdef __DAV_CUBE__
inline constexpr bool kIsCube = true;
#else
inline constexpr bool kIsCube = false;
#endif
#ifdef __DAV_C310__
inline constexpr bool kIsA5 = true;
#else
inline constexpr bool kIsA5 = false;
#endif

// The build defines it in each file.
extern const char* const kUnit;

// The closure's type has the same name in both copies of a file, and so pairs them.
template <class Closure, class... Arguments>
struct Registration {
  template <std::size_t... Place>
  static void unpack(void* const* values, std::index_sequence<Place...> /*places*/) {
    (*static_cast<Closure*>(values[0]))(*static_cast<Arguments*>(values[Place + 1])...);
  }
  static void enter(void* const* values) { unpack(values, std::index_sequence_for<Arguments...>{}); }

  static inline const bool is_done = register_entry(kUnit, typeid(Registration).name(), kIsCube, enter);
};

template <KernelKind Kind, class Closure>
struct Launcher {
  static_assert(Kind != KernelKind::mixed || std::is_empty_v<Closure>,
                "a mixed kernel must be launched by its name, and not through a variable");

  const char* kernel;
  Closure closure;
  std::int64_t blocks;

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    // A struct that holds a `half` is not trivial to assign, but is to copy.
    static_assert((std::is_trivially_copy_constructible_v<Arguments> && ...),
                  "a kernel's arguments must be plain data");
    using Key = Registration<Closure, Arguments...>;
    static_cast<void>(Key::is_done);
    const std::array<Argument, 1 + sizeof...(Arguments)> values = {
        {{&closure, sizeof closure, false}, {&arguments, sizeof(Arguments), std::is_pointer_v<Arguments>}...}};
    launch({kUnit, typeid(Key).name(), kernel, Kind, kIsA5, blocks, values.data(), values.size()});
  }
};

// A launch runs at once, so its stream does not matter.
template <KernelKind Kind, class Closure, class... Unused>
Launcher<Kind, Closure> launcher(const char* kernel, Closure closure, std::int64_t blocks, Unused... /*stream*/) {
  return {kernel, closure, blocks};
}

// As in Python's struct module, with E for bfloat16_t, v for void and x for anything else.
template <class T>
constexpr char type_code() {
  if constexpr (std::is_enum_v<T>) {
    return type_code<std::underlying_type_t<T>>();
  } else if constexpr (std::is_integral_v<T>) {
    return std::is_same_v<T, bool> ? '?' : (std::is_signed_v<T> ? "xbhxixxxqxxxxxxxx" : "xBHxIxxxQxxxxxxxx")[sizeof(T)];
  } else if constexpr (std::is_same_v<T, half> || std::is_same_v<T, bfloat16_t>) {
    return std::is_same_v<T, half> ? 'e' : 'E';
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return std::is_same_v<T, float> ? 'f' : 'd';
  } else {
    return std::is_void_v<T> ? 'v' : 'x';
  }
}

template <class T>
inline constexpr char kCode = type_code<std::remove_cv_t<std::remove_pointer_t<T>>>();
template <class T>
inline constexpr char kMark = std::is_pointer_v<T> ? '*' : '=';

struct Prototype {
  const char* types;  // the code of each, the result's first, and then for each whether it is pointed to
  void (*call)(void* const* arguments, void* result);
};

template <auto Function, class Result, class... Parameters>
struct Described {
  template <std::size_t... Place>
  static void unpack([[maybe_unused]] void* const* arguments, [[maybe_unused]] void* result,
                     std::index_sequence<Place...> /*places*/) {
    if constexpr (std::is_arithmetic_v<Result> || std::is_enum_v<Result>) {
      *static_cast<Result*>(result) = Function(*static_cast<Parameters*>(arguments[Place])...);
    } else {
      static_cast<void>(Function(*static_cast<Parameters*>(arguments[Place])...));
    }
  }
  static void call(void* const* arguments, void* result) {
    if constexpr (((kCode<Parameters> != 'x' || std::is_pointer_v<Parameters>) && ...)) {
      unpack(arguments, result, std::index_sequence_for<Parameters...>{});
    }
  }

  static constexpr std::array<char, 2 * sizeof...(Parameters) + 3> kTypes = {kCode<Result>, kCode<Parameters>...,
                                                                             kMark<Result>, kMark<Parameters>...};
};

template <auto Function, class Result, class... Parameters>
constexpr Prototype describe(Result (* /*function*/)(Parameters...)) {
  using Description = Described<Function, Result, Parameters...>;
  return {Description::kTypes.data(), Description::call};
}

}  // namespace tegula::ascend
