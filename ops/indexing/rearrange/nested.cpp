#include <algorithm>
#include <string>
#include <vector>

#include "core/bounds.h"
#include "core/executor.h"
#include "core/portable.h"
#include "gemm/gemm.h"
#include "indexing/rearrange/kernel.h"
#include "indexing/rearrange/rows.h"

namespace tegula::portable {
namespace {

struct Product {
  Index m, k, n;

  // Doubles, because the caller's sizes may overflow any integer.
  double work() const { return static_cast<double>(m) * static_cast<double>(k + 1) * static_cast<double>(n); }
};

std::vector<Product> read_products(const TensorView& sizes) {
  constexpr Index kLargest = (Index{1} << 31) - 1;
  for (Index col = 0; col < 3; ++col) expect_between("nested_bmm", "sizes", sizes.select(1, col), 0, kLargest);
  std::vector<Product> products;
  for (Index index = 0; index < sizes.sizes[0]; ++index) {
    const TensorView row = sizes.select(0, index);
    products.push_back({row.integer(0), row.integer(1), row.integer(2)});
  }
  return products;
}

Index count_elements(const std::vector<Product>& products, Index Product::* rows, Index Product::* cols) {
  Index total = 0;
  for (const Product& product : products) {
    if (__builtin_add_overflow(total, product.*rows * product.*cols, &total)) {
      refuse("nested_bmm", "sizes", "those of fewer than 2^63 elements", "more");
    }
  }
  return total;
}

void expect_elements(const char* name, const TensorView& operand, Index needed) {
  if (operand.sizes[0] == needed) return;
  refuse("nested_bmm", "sizes", "those of the " + std::to_string(operand.sizes[0]) + " elements of " + name,
         std::to_string(needed) + " in all");
}

// Takes the next matrix from the front of a vector.
MatrixView take_matrix(MatrixView& rest, Index rows, Index cols) {
  const MatrixView matrix{rest.data, rest.dtype, rows, cols, cols * rest.col_stride, rest.col_stride};
  rest = rest.col_range({rows * cols, rest.cols});
  return matrix;
}

}  // namespace

void nested_add_pad(const NestedAddPadParams& params) {
  const Index count = params.out.sizes[0], longest = params.out.sizes[1], width = params.out.sizes[2];
  const Segments segments = Segments::from_offsets("nested_add_pad", params.offsets, params.values.sizes[0]);
  for (Index segment = 0; segment < count; ++segment) {
    if (const Index length = segments[segment].size(); length > longest) {
      refuse("nested_add_pad", "max_L", "at least " + std::to_string(length) + ", the length of a segment",
             std::to_string(longest));
    }
  }
  if (width == 0) return;
  const MatrixView padding{params.padding.data, params.padding.dtype, longest, width, 0, 0};
  Segments::uniform(count, longest).for_each_piece(width, [&](Index segment, Range rows) {
    const MatrixView from = params.values.matrix().row_range(segments[segment]);
    const MatrixView to = params.out.select(0, segment).matrix();
    const Index end = std::clamp(from.rows, rows.begin, rows.end);
    if (end > rows.begin) copy_rows(to.row_range({rows.begin, end}), from.row_range({rows.begin, end}));
    copy_rows(to.row_range({end, rows.end}), padding);
  });
}

void nested_remove_pad(const NestedRemovePadParams& params) {
  expect_between("nested_remove_pad", "lengths", params.lengths, 0, params.padded.sizes[1]);
  const Segments segments = Segments::from_lengths(params.lengths);
  const MatrixView out = params.out(segments.rows()).matrix();
  segments.for_each_piece(out.cols, [&](Index segment, Range rows) {
    copy_rows(out.row_range(segments[segment]).row_range(rows),
              params.padded.select(0, segment).matrix().row_range(rows));
  });
}

void nested_bmm(const NestedBmmParams& params) {
  const std::vector<Product> products = read_products(params.sizes);
  expect_elements("a_values", params.a, count_elements(products, &Product::m, &Product::k));
  expect_elements("b_values", params.b, count_elements(products, &Product::k, &Product::n));
  MatrixView a = params.a.matrix();
  MatrixView b = params.b.matrix();
  MatrixView out = params.out(count_elements(products, &Product::m, &Product::n)).matrix();

  // A product that would keep one thread busy long after the others gets them all. The rest take one each.
  double total = 0;
  for (const Product& product : products) total += product.work();
  const double most_for_one_thread = total / (4 * thread_count());
  std::vector<gemm::Problem> small;
  for (const Product& product : products) {
    const auto [m, k, n] = product;
    const gemm::Problem problem{take_matrix(a, m, k), take_matrix(b, k, n), take_matrix(out, m, n)};
    if (product.work() > most_for_one_thread) {
      gemm::run(problem);
    } else if (!problem.is_empty()) {
      small.push_back(problem);
    }
  }
  parallel_for(std::ssize(small), [&](Index index) { gemm::run(small[index]); });
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(nested_add_pad);
TEGULA_PORTABLE_KERNEL(nested_remove_pad);
TEGULA_PORTABLE_KERNEL(nested_bmm);
