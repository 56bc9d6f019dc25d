#include "gemm/quantised.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "fixtures.h"
#include "gemm_checks.h"
#include "matmul/quant_matmul/kernel.h"

namespace tegula::test {
namespace {

using gemm::CodeLayout;

bool any_starts_with(const std::set<std::string>& names, std::string_view family) {
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) { return name.starts_with(family); });
}

// A weight [K, N], quantised, and decoded again by the letter of quantised.h.
struct Quantised {
  CodeLayout layout;
  std::vector<std::uint8_t> panels;
  Tensor values;

  Quantised(const Tensor& b, DType dtype, Index group_size)
      : layout(dtype, b.sizes[0], group_size),
        panels(CodeLayout::count_panels(b.sizes[1]) * layout.panel_bytes),
        values(Tensor::nans({b.sizes[0], b.sizes[1]})) {
    EXPECT_TRUE(gemm::quantise(panels.data(), layout, b.matrix()));
    std::vector<double> decoded;
    for (Index k = 0; k < b.sizes[0]; ++k) {
      for (Index col = 0; col < b.sizes[1]; ++col) decoded.push_back(at(k, col));
    }
    values.assign(decoded);
    EXPECT_EQ(values.values(), decoded) << "a weight is not exact in fp32";
  }

  double at(Index k, Index col) const {
    const std::uint8_t* group = &panels[col / 16 * layout.panel_bytes + k / layout.group_size * layout.group_bytes];
    const Index place = k % layout.group_size;
    std::uint32_t header = 0;
    std::memcpy(&header, group + col % 16 * 4, sizeof header);
    const int code = layout.dtype == DType::i8
                         ? static_cast<std::int8_t>(group[64 + place * 16 + col % 16])
                         : group[64 + place / 8 * 64 + col % 16 * 4 + place % 8 / 2] >> place % 2 * 4 & 15;
    return __builtin_bit_cast(float, header & 0xffffff00) * (code - (header & 0xff) / 16.0);
  }

  gemm::Problem times(const Tensor& a, bool transposed) {
    gemm::Problem problem{a.matrix(), {panels.data(), layout.dtype, a.sizes[1], values.sizes[transposed ? 0 : 1]}, {}};
    problem.b_is_packed = true;
    problem.packed_transposed = transposed;
    problem.group_size = layout.group_size;
    return problem;
  }
};

struct Quantisation {
  DType dtype;
  Index group_size;
};
constexpr std::array<Quantisation, 5> kQuantisations = {
    {{DType::i8, 0}, {DType::i4, 128}, {DType::i4, 32}, {DType::i4, 21}, {DType::i4, 1}}};

TEGULA_SUITE_ON_EACH_ISA(WeightOnly);

TEST_P(WeightOnly, EachWeightIsWithinAStep) {
  for (const auto& [dtype, group_size] : kQuantisations) {
    for (const Layout layout : kLayouts) {
      const Tensor b = Tensor::random({150, 21}, DType::bf16, layout);
      const double step = dtype == DType::i8 ? 1.0 / 127 : 2.0 / 15;
      EXPECT_TRUE(is_close(Quantised(b, dtype, group_size).values, b.values(), step)) << group_size << ", " << layout;
    }
  }
}

TEST_P(WeightOnly, AWeightThatIsNotFiniteIsReported) {
  const Tensor b = Tensor::random({9, 70});
  *static_cast<float*>(b.matrix().at(8, 69)) = std::numeric_limits<float>::infinity();
  for (const auto& [dtype, group_size] : kQuantisations) {
    const CodeLayout layout(dtype, 9, group_size);
    std::vector<std::byte> panels(CodeLayout::count_panels(70) * layout.panel_bytes);
    EXPECT_FALSE(gemm::quantise(panels.data(), layout, b.matrix()));
  }
}

TEST_P(WeightOnly, EveryInstanceMultipliesByTheDecodedWeight) {
  for (const auto& [dtype, group_size] : kQuantisations) {
    for (const auto& [n, k] : {std::pair<Index, Index>{133, 271}, {3, 128}, {17, 0}}) {
      Quantised weight(Tensor::random({k, n}), dtype, group_size);
      for (const Index m : {1, 2, 3, 4, 5, 6, 29, 30}) {
        for (const DType type : {DType::bf16, m % 2 == 0 ? DType::f32 : DType::f16}) {
          SCOPED_TRACE(testing::Message()
                       << m << " x " << n << " x " << k << ", " << type << ", groups of " << group_size);
          const Tensor a = Tensor::random({m, k}, type, kLayouts[m % kLayouts.size()]);
          const Expected expected{{m, n}, DType::f32, Layout::padded, product(a, weight.values)};
          const auto ran = check_instances(weight.times(a, false), expected, m % 2 == 0 ? Blocks::first : Blocks::tiny);
          EXPECT_TRUE(any_starts_with(ran, "weight_only_matmul"));
          // It takes one block of rows, and a tiny block has 16.
          EXPECT_EQ(any_starts_with(ran, "few_rows_weight_only"), k > 0 && m != 29);
        }
      }
    }
  }
}

TEST_P(WeightOnly, AndByItsTranspose) {
  for (const auto& [dtype, group_size] : kQuantisations) {
    Quantised weight(Tensor::random({301, 77}), dtype, group_size);
    Tensor transposed = weight.values;
    static_cast<TensorView&>(transposed) = transposed.transposed(0, 1);
    const Tensor a = Tensor::random({7, 77}, DType::bf16);
    for (const Blocks blocks : {Blocks::all, Blocks::tiny}) {
      check_instances(weight.times(a, true), {{7, 301}, DType::f32, Layout::contiguous, product(a, transposed)},
                      blocks);
    }
  }
}

// An int8 matrix that owns its memory and not a byte more.
struct Bytes {
  std::vector<std::int8_t> memory;
  MatrixView view;

  Bytes(Index rows, Index cols, Layout layout) : view{nullptr, DType::i8, rows, cols, cols, 1} {
    if (layout == Layout::transposed) view = MatrixView{nullptr, DType::i8, cols, rows, rows, 1}.transposed();
    if (layout == Layout::padded) view.row_stride += 3;
    if (layout == Layout::scattered) view = {nullptr, DType::i8, rows, cols, 2 * cols + 1, 2};
    memory.resize(rows * cols == 0 ? 0 : (rows - 1) * view.row_stride + (cols - 1) * view.col_stride + 1);
    view.data = memory.data();
    std::minstd_rand random(rows + cols);
    for (std::int8_t& value : memory) value = static_cast<std::int8_t>(random() >> 8);
  }

  std::int8_t& at(Index row, Index col) { return memory[row * view.row_stride + col * view.col_stride]; }
};

// With VNNI if the CPU has it, and without. Sums are rounded to fp32 once, and the scales are powers of two.
void check_integers(Index m, Index n, Index k, Layout a_layout, Layout b_layout, Blocks blocks) {
  SCOPED_TRACE(testing::Message() << m << " x " << n << " x " << k << ", " << a_layout << " by " << b_layout);
  Bytes a(m, k, a_layout);
  Bytes b(k, n, b_layout);
  for (Index place = 0; place < k; ++place) {
    a.at(0, place) = b.at(place, 0) = -128;
    a.at(m - 1, place) = b.at(place, n - 1) = 127;
  }
  std::vector<float> powers(std::max(m, n));
  for (Index index = 0; index < std::ssize(powers); ++index) powers[index] = static_cast<float>(1 << index % 3);

  Expected expected{{m, n}, DType::f32, Layout::padded, {}};
  for (Index row = 0; row < m; ++row) {
    for (Index col = 0; col < n; ++col) {
      Index sum = 0;
      for (Index place = 0; place < k; ++place) sum += Index{a.at(row, place)} * b.at(place, col);
      expected.values.push_back(static_cast<float>(sum) * powers[row] * powers[col]);
    }
  }
  gemm::Problem problem{a.view, b.view, {}};
  problem.scales = {{{powers.data(), DType::f32, m, n, 0, 1}, {powers.data(), DType::f32, m, n, 1, 0}}};
  // The tolerance is below 1 at any of these depths.
  EXPECT_TRUE(any_starts_with(check_instances(problem, expected, blocks), "quant_matmul"));
  if (!has_vnni()) return;
  allow_vnni(false);
  check_instances(problem, expected, blocks);
  allow_vnni(true);
}

TEGULA_SUITE_ON_EACH_ISA(Int8);

TEST_P(Int8, EveryInstanceIsExactInEveryLayout) {
  for (const Layout a_layout : kLayouts) {
    for (const Layout b_layout : kLayouts) {
      check_integers(37, 83, 197, a_layout, b_layout, Blocks::tiny);
      check_integers(3, 5, 0, a_layout, b_layout, Blocks::first);
    }
  }
}

TEST_P(Int8, EveryTileIsExact) {
  for (Index m = 1; m <= 9; ++m) {
    for (const Index n : {2, 19, 40, 64})
      check_integers(m, n, 60 + m, Layout::contiguous, Layout::transposed, Blocks::first);
  }
  check_integers(20, 70, 700, Layout::contiguous, Layout::transposed, Blocks::all);
}

TEST_P(Int8, SumsOutgrow32Bits) {
  for (const Index k : {(1 << 17) - 1, 1 << 17, (1 << 18) + 5}) {
    check_integers(2, 3, k, Layout::contiguous, Layout::transposed, Blocks::first);
  }
}

TEST_P(Int8, DynamicQuantRoundsToTheNearestCode) {
  for (const DType dtype : kFloatTypes) {
    for (const Layout layout : kLayouts) {
      constexpr Index kRows = 3;
      constexpr Index kLength = 75;
      const Tensor x = Tensor::random({kRows, kLength}, dtype, layout);
      const Tensor scales = Tensor::nans({kRows});
      std::vector<std::int8_t> codes(kRows * kLength);
      dynamic_quant({x, TensorView::contiguous(codes.data(), DType::i8, {kRows, kLength}), scales});
      const std::vector<double> values = x.values();
      for (Index row = 0; row < kRows; ++row) {
        float peak = 0;
        for (Index col = 0; col < kLength; ++col) peak = std::max<float>(peak, std::abs(values[row * kLength + col]));
        ASSERT_EQ(scales.values()[row], peak / 127);
        for (Index index = row * kLength; index < (row + 1) * kLength; ++index) {
          EXPECT_EQ(codes[index], std::nearbyint(static_cast<float>(values[index]) / (peak / 127)));
        }
      }
    }
  }
}

}  // namespace
}  // namespace tegula::test
