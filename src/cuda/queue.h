#pragma once

#include "core/index.h"

namespace tegula::cuda {

// Where one call's kernels go: a stream of the current GPU. Launchers never wait for it, and never read device memory,
// so a call can be captured in a graph.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual int device() const = 0;
  virtual void* stream() const = 0;  // a cudaStream_t

  // Uninitialised device memory, aligned for any access, for the kernels of this call.
  template <class T>
  T* take(Index count) {
    return static_cast<T*>(take_bytes(count * static_cast<Index>(sizeof(T))));
  }

 private:
  virtual void* take_bytes(Index bytes) = 0;
};

// The sizes to which launchers fit their grids.
struct Limits {
  int multiprocessors = 0;
  int shared_bytes = 0;  // for one block
};

// Grids and blocks have one dimension, and blocks are whole warps.
struct Grid {
  Index blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
};

}  // namespace tegula::cuda
