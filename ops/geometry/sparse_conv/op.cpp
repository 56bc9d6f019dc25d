#include <limits>
#include <tuple>

#include "geometry/op_checks.h"
#include "geometry/sparse_conv/kernel.h"

namespace tegula::bridge {
namespace {

using geometry::kMostRows;
using Axes = std::vector<WindowAxis>;

constexpr Index kMostOffsets = Index{1} << 20;

// Checks the type and shape of a list of sites, and returns the number of their axes.
Index count_axes(Call& call, const char* name, const Tensor& sites, Index batch_columns, const char* layout) {
  call.expect_integers(name, sites);
  const Index axes = sites.dim() == 2 ? sites.size(1) - batch_columns : 0;
  if (axes < 1 || axes > SparseWindow::kMostAxes || sites.size(0) > kMostRows) {
    call.refuse(name, std::string(layout) + " with 1 to 4 axes and N < 2^31", to_text(shape_of(sites)));
  }
  return axes;
}

void expect_per_axis(const Call& call, const char* name, const Shape& numbers, Index axes, Index least) {
  bool fits = std::ssize(numbers) == axes;
  for (const Index number : numbers) fits = fits && number >= least && number <= kMostRows;
  if (fits) return;
  call.refuse(name, std::to_string(axes) + " numbers in [" + std::to_string(least) + ", 2^31)", to_text(numbers));
}

// The product of `first` and the factors, unless it exceeds `most`.
std::optional<Index> product_up_to(Index most, Index first, const Shape& factors) {
  for (const Index factor : factors) {
    if (__builtin_mul_overflow(first, factor, &first) || first > most) return std::nullopt;
  }
  return first;
}

bool is_addressable(Index batch_size, const Shape& sizes) {
  return product_up_to(std::numeric_limits<Index>::max(), std::max<Index>(batch_size, 1), sizes).has_value();
}

// Checks what every window has, and returns the number of its offsets.
Index count_offsets(const Call& call, Index axes, Index batch_size, const Shape& spatial_shape, const Shape& ksize,
                    const Shape& dilation) {
  expect_per_axis(call, "spatial_shape", spatial_shape, axes, 1);
  expect_per_axis(call, "ksize", ksize, axes, 1);
  expect_per_axis(call, "dilation", dilation, axes, 1);
  if (!is_addressable(batch_size, spatial_shape)) {
    call.refuse("spatial_shape", "of fewer than 2^63 cells in all batches", to_text(spatial_shape));
  }
  const std::optional<Index> offsets = product_up_to(kMostOffsets, 1, ksize);
  if (!offsets) call.refuse("ksize", "of at most 2^20 offsets", to_text(ksize));
  return *offsets;
}

Index output_size(const WindowAxis& axis, bool transpose, Index out_padding) {
  const Index span = axis.dilation * (axis.taps - 1) + 1;
  if (transpose) return (axis.in_size - 1) * axis.stride - 2 * axis.padding + span + out_padding;
  const Index room = axis.in_size + 2 * axis.padding - span;
  return room < 0 ? 0 : room / axis.stride + 1;
}

// NOLINTBEGIN(performance-unnecessary-value-param): the boxing of a list needs a value
std::tuple<Tensor, Tensor, Tensor> get_indice_pairs(const Tensor& indices, Index batch_size, Shape spatial_shape,
                                                    Shape ksize, Shape stride, Shape padding, Shape dilation,
                                                    Shape out_padding, bool subm, bool transpose) {
  Call call("get_indice_pairs");
  const Index rank = count_axes(call, "indices", indices, 1, "[N, 1 + D]");
  expect_count(call, "batch_size", batch_size, 0);
  const Index offsets = count_offsets(call, rank, batch_size, spatial_shape, ksize, dilation);
  expect_per_axis(call, "stride", stride, rank, 1);
  expect_per_axis(call, "padding", padding, rank, 0);
  expect_per_axis(call, "out_padding", out_padding, rank, 0);
  if (subm && transpose) call.refuse("transpose", "False with subm", "True");
  if (subm && stride != Shape(rank, 1)) call.refuse("stride", "1 with subm", to_text(stride));
  if (!transpose && out_padding != Shape(rank, 0))
    call.refuse("out_padding", "0 without transpose", to_text(out_padding));

  Axes axes(rank);
  Shape out_shape(rank);
  bool fits = true;
  for (Index axis = 0; axis < rank; ++axis) {
    const Index own_padding = subm ? ksize[axis] / 2 * dilation[axis] : padding[axis];
    axes[axis] = {spatial_shape[axis], spatial_shape[axis], ksize[axis], stride[axis], own_padding, dilation[axis]};
    if (!subm) axes[axis].out_size = output_size(axes[axis], transpose, out_padding[axis]);
    out_shape[axis] = axes[axis].out_size;
    fits = fits && out_shape[axis] >= 1 && out_shape[axis] <= kMostRows;
  }
  if (!fits || !is_addressable(batch_size, out_shape)) {
    call.refuse("spatial_shape", "such that the output has sizes in [1, 2^31) and fewer than 2^63 cells",
                "an output of " + to_text(out_shape));
  }

  const Tensor pairs = Call::empty({offsets, 2, indices.size(0)}, DType::i32);
  const Tensor counts = Call::empty({offsets}, DType::i32);
  Tensor sites;
  const auto allocate = [&](Index count) { return Call::view(sites = Call::empty({count, 1 + rank}, DType::i32)); };
  Call::launch(indice_pairs, {Call::view(indices), batch_size, SparseWindow{axes, transpose}, subm, Call::view(pairs),
                              Call::view(counts), allocate});
  return {sites, pairs, counts};
}

Tensor get_indice_pairs_subm_lookup(const Tensor& coords, Shape spatial_shape, Shape ksize, Shape dilation,
                                    const Tensor& sorted_enc, const Tensor& sorted_row) {
  Call call("get_indice_pairs_subm_lookup");
  const Index rank = count_axes(call, "coords", coords, 0, "[N, D]");
  const Index offsets = count_offsets(call, rank, 1, spatial_shape, ksize, dilation);
  call.expect_integers("sorted_enc", sorted_enc);
  call.expect_layout("sorted_enc", sorted_enc, "[M]");
  if (sorted_enc.size(0) > kMostRows) call.refuse("sorted_enc", "shorter than 2^31", to_text(shape_of(sorted_enc)));
  call.expect_integers("sorted_row", sorted_row);
  call.expect_shape("sorted_row", sorted_row, shape_of(sorted_enc));
  Axes axes(rank);
  for (Index axis = 0; axis < rank; ++axis) {
    const Index padding = (ksize[axis] - 1) / 2 * dilation[axis];
    axes[axis] = {spatial_shape[axis], spatial_shape[axis], ksize[axis], 1, padding, dilation[axis]};
  }
  Tensor neighbours = Call::empty({coords.size(0), offsets}, DType::i32);
  Call::launch(neighbour_rows, {Call::view(coords), SparseWindow{axes, true}, Call::view(sorted_enc),
                                Call::view(sorted_row), Call::view(neighbours)});
  return neighbours;
}
// NOLINTEND(performance-unnecessary-value-param)

// Returns the number of offsets.
Index expect_filters(Call& call, const Tensor& filters, Index channels) {
  call.expect_floats("filters", filters);
  const Shape shape = shape_of(filters);
  const bool fits = shape.size() >= 3 && shape.end()[-2] == channels;
  const auto offsets = fits ? product_up_to(kMostOffsets, 1, {shape.begin(), shape.end() - 2}) : std::nullopt;
  if (!offsets) call.refuse("filters", "[*ksize, " + std::to_string(channels) + ", Cout]", to_text(shape));
  return *offsets;
}

// All but `out`.
IndiceConvParams checked_conv(Call& call, const Tensor& features, const Tensor& filters, const Tensor& indice_pairs,
                              const Tensor& indice_pair_num, Index num_activate_out, bool inverse) {
  expect_rows(call, "features", features, "[N, Cin]", 0, kMostRows);
  const Index offsets = expect_filters(call, filters, features.size(1));
  call.expect_integers("indice_pairs", indice_pairs);
  call.expect_layout("indice_pairs", indice_pairs, "[K, 2, P]");
  call.expect_shape("indice_pairs", indice_pairs, {offsets, 2, indice_pairs.size(2)});
  if (indice_pairs.size(2) > kMostRows)
    call.refuse("indice_pairs", "shorter than 2^31", to_text(shape_of(indice_pairs)));
  call.expect_integers("indice_pair_num", indice_pair_num);
  call.expect_shape("indice_pair_num", indice_pair_num, {offsets});
  expect_count(call, "num_activate_out", num_activate_out, 0);
  return {
      Call::view(features), call.matrices(filters), Call::view(indice_pairs), Call::view(indice_pair_num), inverse, {}};
}

Tensor indice_conv(const Tensor& features, const Tensor& filters, const Tensor& indice_pairs,
                   const Tensor& indice_pair_num, Index num_activate_out, bool inverse) {
  Call call("indice_conv");
  auto params = checked_conv(call, features, filters, indice_pairs, indice_pair_num, num_activate_out, inverse);
  Tensor out = Call::empty({num_activate_out, filters.size(-1)}, Call::dtype_of(features));
  params.out = Call::view(out);
  Call::launch(tegula::indice_conv, params);
  return out;
}

std::vector<Tensor> indice_conv_backward(const Tensor& d_out, const Tensor& features, const Tensor& filters,
                                         const Tensor& indice_pairs, const Tensor& indice_pair_num,
                                         Index num_activate_out, bool inverse, Index needed) {
  Call call("indice_conv_backward");
  auto forward = checked_conv(call, features, filters, indice_pairs, indice_pair_num, num_activate_out, inverse);
  call.expect_floats("d_out", d_out, {num_activate_out, filters.size(-1)});
  forward.out = Call::view(d_out);
  Gradients gradients(needed);
  const OptionalTensor d_features = gradients.next(features);
  const OptionalTensor d_filters = gradients.next(filters);
  Call::launch(tegula::indice_conv_backward,
               {forward, Call::view(d_features), d_filters ? call.matrices(*d_filters) : TensorView{}});
  return gradients.list();
}

Tensor gathered_indice_conv(const Tensor& gathered, const Tensor& filters, const Tensor& k_idx, const Tensor& s_idx,
                            Index rows) {
  Call call("gathered_indice_conv");
  expect_rows(call, "gathered", gathered, "[P, Cin]", 0, kMostRows);
  expect_filters(call, filters, gathered.size(1));
  call.expect_layout("filters", filters, "[K, Cin, Cout]");
  if (rows != gathered.size(0)) call.refuse("P", "the number of gathered rows", std::to_string(rows));
  call.expect_integers("k_idx", k_idx);
  call.expect_shape("k_idx", k_idx, {rows});
  call.expect_integers("s_idx", s_idx);
  call.expect_shape("s_idx", s_idx, {rows});
  Tensor out = Call::empty({rows, filters.size(2)}, Call::dtype_of(gathered));
  Call::launch(gathered_conv,
               {Call::view(gathered), Call::view(filters), Call::view(k_idx), Call::view(s_idx), Call::view(out)});
  return out;
}

TEGULA_OPERATOR(get_indice_pairs,
                "(Tensor indices, int batch_size, int[] spatial_shape, int[] ksize, int[] stride, int[] padding, "
                "int[] dilation, int[] out_padding, bool subm, bool transpose) -> (Tensor, Tensor, Tensor)");
TEGULA_OPERATOR(get_indice_pairs_subm_lookup,
                "(Tensor coords, int[] spatial_shape, int[] ksize, int[] dilation, Tensor sorted_enc, "
                "Tensor sorted_row) -> Tensor");
TEGULA_OPERATOR(indice_conv,
                "(Tensor features, Tensor filters, Tensor indice_pairs, Tensor indice_pair_num, "
                "SymInt num_activate_out, bool inverse) -> Tensor");
TEGULA_OPERATOR(indice_conv_backward,
                "(Tensor d_out, Tensor features, Tensor filters, Tensor indice_pairs, Tensor indice_pair_num, "
                "SymInt num_activate_out, bool inverse, int needed) -> Tensor[]");
TEGULA_OPERATOR(gathered_indice_conv,
                "(Tensor gathered, Tensor filters, Tensor k_idx, Tensor s_idx, SymInt P) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
