// Damaged TTIR must compile or be refused. The sanitized build finds whatever else happens.

#include <cstdlib>
#include <random>

#include "triton/ascend/compile.h"
#include "triton/cpu/compile.h"
#include "ttir.h"

namespace tegula::triton {
namespace {

class Mutator {
 public:
  explicit Mutator(std::string text) : text_(std::move(text)) {}

  std::string damaged(unsigned seed) {
    random_.seed(seed);
    std::string text = text_;
    for (std::size_t changes = 1 + below(3); changes > 0; --changes) {
      // Most changes swap like for like, so that they get past the parser.
      switch (below(10)) {
        case 0: text[below(text.size())] = static_cast<char>(random_()); break;
        case 1: text.erase(below(text.size()), below(40)); break;
        case 2: swap(text, "\n", "\n"); break;
        case 3: swap(text, "= \"", "\""); break;
        case 4: swap(text, "-> ", "\n"); break;
        case 5: swap(text, "\"(", ")"); break;
        case 6: swap(text, " = ", " :,>"); break;
        case 7: swap(text, "tensor<", "x"); break;
        default: swap(text, "%", " ,):");
      }
    }
    return text;
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  // Replaces one piece that follows `start`, and ends before one of `ends`, by another such piece.
  void swap(std::string& text, std::string_view start, std::string_view ends) {
    const auto piece = [&] {
      const std::size_t found = text.find(start, below(text.size()));
      const std::size_t begin = found == std::string::npos ? 0 : found + start.size();
      return std::pair(begin, std::min(text.find_first_of(ends, begin), text.size()) - begin);
    };
    const auto [to, old_size] = piece();
    const auto [from, size] = piece();
    text.replace(to, old_size, text.substr(from, size));
  }

  std::string text_;
  std::mt19937 random_;  // NOLINT(bugprone-random-generator-seed): each case seeds it
};

// TEGULA_FUZZ_CASES makes the run longer.
void fuzz(const std::string& text, FunctionRef<std::string(const std::string&, Index)> compile) {
  const char* asked = std::getenv("TEGULA_FUZZ_CASES");
  const Index cases = asked != nullptr ? parse_integer(asked) : 1000;
  Mutator mutator(text);
  Index compiled = 0;
  for (Index seed = 0; seed < cases; ++seed) {
    try {
      compiled += !compile(mutator.damaged(seed), seed).empty();
    } catch (const CompileError& error) {
      ASSERT_STRNE(error.what(), "") << seed;
    }
  }
  EXPECT_GT(compiled, cases / 20);
  EXPECT_LT(compiled, cases);
}

TEST(TritonFuzz, ForTheCpu) {
  fuzz(sample("3.9"),
       [](const std::string& text, Index seed) { return cpu::compile(text, {.optimises = seed % 4 != 0}).source; });
}

// With little room, it tries to split the tiles.
TEST(TritonFuzz, ForAscend) {
  fuzz(sample("3.9-attention"), [](const std::string& text, Index seed) {
    return ascend::compile(text, {seed % 4 == 0 ? 4096 : 1 << 18}).source;
  });
}

}  // namespace
}  // namespace tegula::triton
