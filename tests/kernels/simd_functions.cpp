#include "simd_functions.h"

#include <array>

#include "simd/math.h"
#include "tile/rows.h"
#include "tile/stream.h"

namespace tegula::TEGULA_ISA {
namespace {

using simd::F32;
using simd::kLanes;
using simd::load;
using simd::store;
using simd::U16;

#ifdef TEGULA_HAS_BF16
constexpr bool kHasBf16 = true;
#else
constexpr bool kHasBf16 = false;
#endif

template <auto Function, class Vector = F32, class Out, class In>
void map(Out* out, const In* x, Index count) {
  for (Index index = 0; index < count; index += kLanes) store(out + index, Function(load<Vector>(x + index)));
}

template <auto Function>
void combine(float* out, const float* a, const float* b) {
  store(out, Function(load(a), load(b)));
}

template <class Vector>
void load_first(void* destination, const void* source, Index count) {
  store(destination, simd::load_first<Vector>(source, count));
}

template <class Vector>
void store_first(void* destination, const void* source, Index count) {
  simd::store_first(destination, load<Vector>(source), count);
}

void transpose(void* square) {
  auto rows = load<std::array<F32, kLanes>>(square);
  simd::transpose(rows);
  store(square, rows);
}

void load_from_stream(float* packet, const MatrixView& matrix, Index col) {
  store(packet, RowStream(matrix, 0).load(col));
}

void store_to_stream(const MatrixView& matrix, Index col, const float* packet) {
  RowStream(matrix, 0).store(col, load<Packet>(packet));
}

}  // namespace

constinit const test::SimdFunctions simd_functions = {
    .lanes = kLanes,
    .has_bf16_instructions = kHasBf16,
    .exp = map<simd::exp>,
    .log = map<simd::log>,
    .sigmoid = map<simd::sigmoid>,
    .tanh = map<simd::tanh>,
    .softplus = map<simd::softplus>,
    .silu = map<simd::silu>,
    .gelu = map<simd::gelu>,
    .gelu_tanh = map<simd::gelu_tanh>,
    .sqrt = map<simd::sqrt>,
    .abs = map<simd::abs>,
    .silu_slope = map<simd::silu_slope>,
    .from_bf16 = map<simd::from_bf16, U16>,
    .from_f16 = map<simd::from_f16, U16>,
    .to_bf16 = map<simd::to_bf16>,
    .to_f16 = map<simd::to_f16>,
    .min = combine<simd::min>,
    .max = combine<simd::max>,
    .with_sign_of = combine<simd::with_sign_of>,
    .times_power_of_two = combine<simd::times_power_of_two>,
    .load_first_floats = load_first<F32>,
    .load_first_halves = load_first<U16>,
    .store_first_floats = store_first<F32>,
    .store_first_halves = store_first<U16>,
    .fma = [](float* c, const float* a, const float* b) { store(c, simd::fma(load(a), load(b), load(c))); },
    .activate = [](float* out, const float* x, Activation kind) { store(out, simd::activate(kind, load(x))); },
    .lane_numbers = [](float* out) { store(out, simd::lane_numbers()); },
    .sum = [](const float* x) { return simd::sum(load(x)); },
    .sums = [](float* out, const float* square) { store(out, simd::sums(load<std::array<F32, kLanes>>(square))); },
    .transpose = transpose,
    .dot_rows = [](const float* a, const float* b, Index length) { return dot_rows(a, b, length); },
    .nonzero_length = [](const float* row, Index length) { return nonzero_length(row, length); },
    .load_packet = load_from_stream,
    .store_packet = store_to_stream,
};

}  // namespace tegula::TEGULA_ISA
