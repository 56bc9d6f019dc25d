#pragma once

// TTIR for the compiler's tests.

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "triton/ir.h"
#include "triton/source.h"

namespace tegula::triton {

// What that release of Triton prints for a kernel with nearly every op, or for one of attention.
inline std::string sample(const char* release) {
  std::ostringstream text;
  text << std::ifstream(cat(TEGULA_TTIR_SAMPLES, "/release-", release, ".ttir")).rdbuf();
  return text.str();
}

// A kernel of the pointer %x and the integers %a and %b. The parser takes an operand's type from its definition.
inline std::string kernel(std::string_view body) {
  return cat(R"("builtin.module"() ({ "tt.func"() <{sym_name = "k"}> ({ ^bb0(%x: !tt.ptr<f32>, %a: i32, %b: i32):)",
             '\n', body, R"( "tt.return"() : () -> () }) : () -> () }) : () -> ())");
}

inline testing::AssertionResult is_refused(FunctionRef<void()> work, std::string_view words) {
  try {
    work();
  } catch (const CompileError& error) {
    const bool has_words = std::string_view(error.what()).find(words) != std::string_view::npos;
    return testing::AssertionResult(has_words) << error.what();
  }
  return testing::AssertionFailure() << "it was accepted";
}

}  // namespace tegula::triton
