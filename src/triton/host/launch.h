#pragma once

// Runs a compiled kernel's grid, and serves its programs.

#include <array>
#include <span>
#include <stdexcept>
#include <string>

#include "triton/runtime/abi.h"

namespace tegula::triton {

struct Argument {
  const char* name;
  Range addresses;
};

struct Launch {
  Entry* entry;
  Index arena_bytes;
  const char* const* site_texts;
  const std::uint64_t* arguments;
  std::array<std::int32_t, 3> grid;
  bool is_checked;
  const Argument* tensors;  // all that a checked kernel may touch
  Index tensor_count;
};

// A failed assertion, or an access outside the tensors.
class ProgramError : public std::runtime_error {
 public:
  ProgramError(const Program& program, int site, const std::string& message);

  int site;
};

// Programs are shared among the executor's threads, in stretches, with axis 0 the fastest. After an error no more
// start.
void run(const Launch& launch);

// The members of Host.
Lease load(const Program& program, const Access& access, void* buffer, const void* fill, Borrowing borrowing,
           Index* strides);
void* begin_store(const Program& program, const Access& access, void* buffer, const Lease* sources, int count,
                  Index* strides);
void store(const Program& program, const Access& access, const void* values);
void atomic(const Program& program, const Access& access, Atomic kind, const void* values, const void* expected,
            void* results);
void dot(void* c, Scalar operands, Matrix a, Matrix b, const void* addend, Index m, Index n, Index k);
void unscale(float* result, const ScaledMatrix& operand, Index rows, Index depth);
void check(const Program& program, int site, Index address, Index bytes, bool writes);
void print(const Program& program, int site, Scalar type, bool is_signed, bool in_hex, const void* values, int rank,
           const Index* shape);

}  // namespace tegula::triton
