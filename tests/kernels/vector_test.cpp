// The vocabulary of src/simd/vector.h.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <string_view>
#include <system_error>

#include "fixtures.h"
#include "simd_functions.h"

namespace tegula::test {
namespace {

using Lanes = std::array<float, 16>;
using Bytes = std::vector<std::uint8_t>;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// A page after which any access faults.
class GuardedPage {
 public:
  GuardedPage() : start_(mmap(nullptr, 2 * size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (start_ == MAP_FAILED || mprotect(end(), size_, PROT_NONE) != 0) {
      throw std::system_error(errno, std::generic_category());
    }
  }
  ~GuardedPage() { munmap(start_, 2 * size_); }
  GuardedPage(const GuardedPage&) = delete;
  GuardedPage& operator=(const GuardedPage&) = delete;

  std::uint8_t* end() const { return static_cast<std::uint8_t*>(start_) + size_; }

 private:
  std::size_t size_ = sysconf(_SC_PAGESIZE);
  void* start_;
};

void expect_partial_moves(SimdFunctions::Partial load_first, SimdFunctions::Partial store_first, Index lane_bytes) {
  const GuardedPage page;
  Bytes pattern(simd().lanes * lane_bytes);
  std::iota(pattern.begin(), pattern.end(), 1);
  for (Index count = 0; count <= simd().lanes; ++count) {
    std::uint8_t* memory = page.end() - count * lane_bytes;
    std::fill(memory - 1, page.end(), 0);
    Bytes expected(pattern.begin(), pattern.begin() + count * lane_bytes);
    store_first(memory, pattern.data(), count);
    EXPECT_EQ(Bytes(memory, page.end()), expected);
    EXPECT_EQ(memory[-1], 0);

    Bytes loaded(pattern.size(), 0xff);
    load_first(loaded.data(), memory, count);
    expected.resize(pattern.size());
    EXPECT_EQ(loaded, expected);
  }
}

Lanes combined(SimdFunctions::Binary function, const Lanes& a, const Lanes& b) {
  Lanes out{};
  function(out.data(), a.data(), b.data());
  return out;
}

TEGULA_SUITE_ON_EACH_ISA(Vector);

TEST_P(Vector, PartialFloatsStopAtThePageEnd) {
  expect_partial_moves(simd().load_first_floats, simd().store_first_floats, 4);
}

TEST_P(Vector, PartialHalvesStopAtThePageEnd) {
  expect_partial_moves(simd().load_first_halves, simd().store_first_halves, 2);
}

TEST_P(Vector, TransposeMovesBits) {
  const Index lanes = simd().lanes;
  // Signalling NaNs and denormals, which any arithmetic might change.
  for (const std::uint32_t first : {0x7f800001, 1}) {
    std::vector<std::uint32_t> square(lanes * lanes);
    std::iota(square.begin(), square.end(), first);
    simd().transpose(square.data());
    for (Index index = 0; index < lanes * lanes; ++index) {
      ASSERT_EQ(square[index] - first, index % lanes * lanes + index / lanes);
    }
  }
}

TEST_P(Vector, SumTakesEachLaneOnce) {
  Lanes powers{};
  for (int lane = 0; lane < 16; ++lane) powers[lane] = std::ldexp(1.0f, lane);
  EXPECT_EQ(simd().sum(powers.data()), (1 << simd().lanes) - 1);
}

TEST_P(Vector, SumsKeepTheRowsInOrder) {
  const int lanes = simd().lanes;
  std::vector<float> square;
  for (int row = 0; row < lanes; ++row) {
    for (int lane = 0; lane < lanes; ++lane) square.push_back(std::ldexp(static_cast<float>(row + 1), lane));
  }
  Lanes sums{};
  simd().sums(sums.data(), square.data());
  for (int row = 0; row < lanes; ++row) EXPECT_EQ(sums[row], (row + 1) * ((1 << lanes) - 1));
}

TEST_P(Vector, LanesAreNumberedFromZero) {
  Lanes numbers{};
  simd().lane_numbers(numbers.data());
  for (int lane = 0; lane < simd().lanes; ++lane) EXPECT_EQ(numbers[lane], lane);
}

TEST_P(Vector, MinAndMaxGiveTheSecondArgumentOnNan) {
  for (const auto function : {simd().min, simd().max}) {
    const Lanes out = combined(function, {1, 4, kNan, 6}, {2, 3, 5, kNan});
    EXPECT_EQ(out[0], function == simd().min ? 1 : 2);
    EXPECT_EQ(out[1], function == simd().min ? 3 : 4);
    EXPECT_EQ(out[2], 5);
    EXPECT_TRUE(std::isnan(out[3]));
  }
}

TEST_P(Vector, SignsAreBits) {
  EXPECT_EQ(combined(simd().with_sign_of, {-2, 2, -0.0f, 0.0f}, {1, 2, 3, 4}), (Lanes{-1, 2, -3, 4}));
  Lanes x = {-0.0f, -1, 2};
  simd().abs(x.data(), x.data(), x.size());
  EXPECT_EQ(x, (Lanes{0, 1, 2}));
  EXPECT_FALSE(std::signbit(x[0]));
}

TEST_P(Vector, PowersOfTwoReachDenormalsAndInfinity) {
  for (int exponent = -252; exponent <= 252; ++exponent) {
    const float actual = combined(simd().times_power_of_two, {0.75f}, {static_cast<float>(exponent)})[0];
    ASSERT_EQ(actual, std::ldexp(0.75f, exponent)) << exponent;
  }
}

TEST_P(Vector, MultiplyAddRoundsOnceBeyondTheBaseline) {
  const Lanes a = {1 + 0x1p-13f};
  const Lanes b = {1 - 0x1p-13f};
  Lanes c = {-1};
  simd().fma(c.data(), a.data(), b.data());
  EXPECT_EQ(c[0], name_of(GetParam()) == std::string_view("baseline") ? 0 : -0x1p-26f);
}

TEST_P(Vector, DotProductCoversRowsOfAnyLength) {
  for (Index length = 0; length < 150; ++length) {
    std::vector<float> row(round_up(length, simd().lanes));
    std::iota(row.begin(), row.begin() + length, 1.0f);
    ASSERT_EQ(simd().dot_rows(row.data(), row.data(), length), length * (length + 1) * (2 * length + 1) / 6);
  }
}

TEST_P(Vector, NonzeroLengthDropsOnlyZeros) {
  for (const float last : {-1.0f, std::numeric_limits<float>::quiet_NaN()}) {
    std::vector<float> row(53, -0.0f);
    for (Index length = 0; length < std::ssize(row); row[length++] = last) {
      ASSERT_EQ(simd().nonzero_length(row.data(), std::ssize(row)), length);
    }
  }
}

}  // namespace
}  // namespace tegula::test
