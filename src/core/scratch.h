#pragma once

#include <cstddef>

#include "core/api.h"
#include "core/index.h"

namespace tegula {

// Temporary memory from a stack that each thread keeps, so that a call in a warm loop allocates nothing. What is taken
// is aligned to a cache line, uninitialised, and valid until this object dies. Other threads may use it meanwhile.
// Only the thread's newest Scratch may take.
class TEGULA_API Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T>
  T* take(Index count) {
    return static_cast<T*>(take_bytes(count * static_cast<Index>(sizeof(T))));
  }

  // The most that any thread has held at once since the last reset.
  static Index peak_bytes();
  static void reset_peak();

 private:
  struct Stack;

  void* take_bytes(Index bytes);

  Stack& stack_;
  Index base_;
  std::size_t overflow_base_;
};

// With poisoning on, scratch memory and outputs start as NaN, which exposes whatever a kernel fails to write.
// Returns the previous setting.
TEGULA_API bool set_poisoning(bool on);
TEGULA_API bool is_poisoning();
TEGULA_API void poison_if_asked(void* memory, Index bytes);

}  // namespace tegula
