// The manifest and its winners, for python/tegula/gemm/manifest.py, which mirrors these structs. Types, layouts and
// slicings travel by name, and instances by their place in the manifest. No exception may leave these functions.

#include "gemm/gemm.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/function_ref.h"
#include "gemm/manifest.h"
#include "gemm/tuning.h"

namespace tegula::capi {

struct Operand {
  const char* dtype;
  const char* layout;
};

struct Description {
  const char* name;
  const char* family;
  const char* numbered_family;
  const char* slicing;
  Operand a, b, c;
  gemm::Extent block;
  Index tile_rows, tile_cols;
  bool is_transposed;
};

// `count` products, or groups, whose matrices are dense and lie back to back. Only running it needs the data.
struct Product {
  Operand a, b, c;
  const char* slicing;
  Index m, n, k, count;
  Index group_size;  // of a quantised b
  const Index* ends;
  void* a_data;
  void* c_data;
  float* row_scales;  // these two for an int8 `a`
  float* column_scales;
  Index b_stride;  // from one matrix to the next, in elements
};

struct Winner {
  const char* isa;
  int threads;
  Product product;
  const char* instance;
};

namespace {

using gemm::Layout;
using gemm::Slicing;

template <class T>
struct Named {
  const char* name;
  T value;
};

constexpr auto kTypes = std::to_array<Named<DType>>(
    {{"fp32", DType::f32}, {"bf16", DType::bf16}, {"fp16", DType::f16}, {"int8", DType::i8}, {"int4", DType::i4}});
constexpr auto kLayouts =
    std::to_array<Named<Layout>>({{"row", Layout::row}, {"column", Layout::column}, {"packed", Layout::packed}});
constexpr auto kSlicings =
    std::to_array<Named<Slicing>>({{"none", Slicing::none}, {"m", Slicing::m}, {"k", Slicing::k}});

// Null stands for any.
template <class T, std::size_t Size>
const char* name_in(const std::array<Named<T>, Size>& names, std::optional<T> value) {
  for (const Named<T>& each : names) {
    if (each.value == value) return each.name;
  }
  return nullptr;
}

template <class T, std::size_t Size>
std::optional<T> value_in(const std::array<Named<T>, Size>& names, std::string_view name) {
  for (const Named<T>& each : names) {
    if (each.name == name) return each.value;
  }
  return std::nullopt;
}

Operand describe(const gemm::Operand& operand) {
  return {name_in(kTypes, operand.dtype), name_in(kLayouts, std::optional(operand.layout))};
}

// A product as the library takes it. One from a tuning file may have names that only a later release knows.
class Posed {
 public:
  explicit Posed(const Product& product) {
    const auto [m, n, k] = gemm::Extent{product.m, product.n, product.k};
    problem_.a = matrix(product.a, product.a_data, m, k);
    problem_.b = matrix(product.b, nullptr, k, n);
    problem_.c = matrix(product.c, product.c_data, m, n);
    problem_.b_is_packed = value_in(kLayouts, product.b.layout) == Layout::packed;
    problem_.group_size = product.group_size;
    problem_.scales = {MatrixView{product.column_scales, DType::f32, m, n, 0, 1},
                       MatrixView{product.row_scales, DType::f32, m, n, 1, 0}};
    const Slicing slicing = problem_.slicing = known(value_in(kSlicings, product.slicing));
    axis_ = {product.count, slicing == Slicing::none ? m * k : 0, slicing == Slicing::k ? 0 : product.b_stride,
             slicing == Slicing::m ? 0 : m * n};
    if (slicing != Slicing::none || product.count > 1) problem_.batches = {&axis_, 1};
    if (product.ends != nullptr) problem_.ends = {product.ends, static_cast<std::size_t>(product.count)};
  }
  Posed(const Posed&) = delete;
  Posed& operator=(const Posed&) = delete;

  bool is_known() const { return is_known_; }
  const gemm::Problem& problem() const { return problem_; }
  void set_b(void* data) { problem_.b.data = data; }

 private:
  template <class T>
  T known(std::optional<T> value) {
    is_known_ = is_known_ && value.has_value();
    return value.value_or(T{});
  }

  MatrixView matrix(const Operand& operand, void* data, Index rows, Index cols) {
    const DType dtype = known(value_in(kTypes, operand.dtype));
    if (known(value_in(kLayouts, operand.layout)) == Layout::column) return {data, dtype, rows, cols, 1, rows};
    return {data, dtype, rows, cols, cols, 1};
  }

  gemm::Problem problem_;
  gemm::BatchAxis axis_{};
  bool is_known_ = true;
};

std::optional<gemm::Winner> find_in_this_build(const Winner& winner, const std::vector<Isa>& sets) {
  const Posed posed(winner.product);
  const auto isa =
      std::find_if(sets.begin(), sets.end(), [&](Isa set) { return name_of(set) == std::string_view(winner.isa); });
  if (!posed.is_known() || isa == sets.end()) return std::nullopt;
  const std::string_view name = winner.instance;
  for (const gemm::Instance& instance : gemm::manifest(*isa)) {
    if (instance.name == name) return gemm::Winner{*isa, gemm::tuning_key(posed.problem(), winner.threads), &instance};
  }
  return std::nullopt;
}

// Returns null, or what went wrong.
const char* failure_of(FunctionRef<void()> work) {
  thread_local std::string failure;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    failure = error.what();
    return failure.c_str();
  }
}

}  // namespace

extern "C" {

// Returns false past the end of the manifest.
TEGULA_API bool tegula_gemm_describe(Index index, Description* description) {
  if (std::cmp_greater_equal(index, gemm::manifest().size())) return false;
  const gemm::Instance& instance = gemm::manifest()[index];
  const gemm::Family& family = *instance.family;
  *description = {instance.name,         family.name,
                  family.numbered_name,  name_in(kSlicings, std::optional(family.slicing)),
                  describe(instance.a),  describe(instance.b),
                  describe(instance.c),  instance.block,
                  instance.tile_rows,    instance.tile_cols,
                  instance.is_transposed};
  return true;
}

TEGULA_API const char* tegula_gemm_refusal(Index index, const Product* product) {
  return gemm::manifest()[index].refusal(Posed(*product).problem());
}

TEGULA_API Index tegula_gemm_workspace(Index index, const Product* product) {
  return gemm::manifest()[index].workspace(Posed(*product).problem());
}

TEGULA_API Index tegula_gemm_choice(const Product* product, bool tuned) {
  const Posed posed(*product);
  return &(tuned ? gemm::choose : gemm::untuned_choice)(posed.problem()) - gemm::manifest().data();
}

// Multiplies by each of the `bs` in turn, and times that with none of Python's overhead. The instance must be able to.
TEGULA_API const char* tegula_gemm_run(Index index, const Product* product, void* const* bs, Index calls,
                                       double* seconds) {
  return failure_of([&] {
    const gemm::Instance& instance = gemm::manifest()[index];
    Posed posed(*product);
    const auto start = std::chrono::steady_clock::now();
    for (Index call = 0; call < calls; ++call) {
      posed.set_b(bs[call]);
      instance.run(posed.problem());
    }
    *seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  });
}

TEGULA_API bool tegula_gemm_share_a_winner(const Product* first, const Product* second) {
  const Posed one(*first);
  const Posed other(*second);
  return one.is_known() && other.is_known() &&
         gemm::tuning_key(one.problem(), 1) == gemm::tuning_key(other.problem(), 1);
}

// Passes over those that this build or this CPU lacks.
TEGULA_API const char* tegula_gemm_set_winners(const Winner* winners, Index count) {
  return failure_of([&] {
    const std::vector<Isa> sets = supported_isas();
    std::vector<gemm::Winner> found;
    for (const Winner& winner : std::span(winners, count)) {
      if (const auto usable = find_in_this_build(winner, sets)) found.push_back(*usable);
    }
    gemm::set_winners(found);
  });
}
}

}  // namespace tegula::capi
