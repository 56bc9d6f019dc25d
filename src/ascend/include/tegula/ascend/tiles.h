#pragma once

// PTO's tiles, and its views of global memory.

#include <array>
#include <type_traits>

#include "tegula/ascend/builtins.h"

namespace pto {

inline constexpr int DYNAMIC = -1;

enum class TileType : uint8_t { Vec, Mat, Left, Right, Acc, Bias };
enum class BLayout : uint8_t { RowMajor, ColMajor };
enum class SLayout : uint8_t { NoneBox, RowMajor, ColMajor };
enum class Layout : uint8_t { ND, DN, NZ };
enum class PadValue : uint8_t { Null, Zero, Max, Min };

struct GlobalTensorDim {
  static constexpr int DIM_0 = 0, DIM_1 = 1, DIM_2 = 2, DIM_3 = 3, DIM_4 = 4, TOTAL_DIM = 5;
};

struct TileConfig {
  static constexpr int alignedSize = 32, fixedRowSize = 16, fixedColSize = 16;
  static constexpr int fractalABSize = 512, fractalCSize = 1024;
};

// Kernels say `using namespace pto`, and may have a `detail` of their own.
namespace tegula_detail {

namespace sim = tegula::ascend;
namespace run = tegula::ascend::instruction;

template <class T>
constexpr sim::Type type_of() {
  constexpr char kCode = sim::type_code<std::remove_cv_t<T>>();
  static_assert(kCode != 'x' && kCode != 'd' && kCode != 'v' && kCode != '?', "tiles cannot hold this type");
  int place = 0;
  while (place < 10 && "feEbBhHiIqQ"[place] != kCode) ++place;
  return static_cast<sim::Type>(place);
}

constexpr sim::Format format_of(BLayout outer, SLayout inner) {
  const bool by_rows = outer == BLayout::RowMajor;
  if (inner == SLayout::NoneBox) return by_rows ? sim::Format::nd : sim::Format::dn;
  if (inner == SLayout::RowMajor) return by_rows ? sim::Format::zz : sim::Format::nz;
  return by_rows ? sim::Format::zn : sim::Format::nn;
}

// Takes either all five values, or one for each that is DYNAMIC.
template <int64_t... Declared, class... Values>
TEGULA_UNWATCHED constexpr void fill_in(int64_t* dimensions, Values... values) {
  constexpr size_t kCount = sizeof...(Values);
  static_assert(kCount == 0 || kCount == 5 || kCount == ((Declared == DYNAMIC) + ...),
                "give one value for each DYNAMIC dimension");
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): kernels are built without optimisation, where std::array costs calls
  const int64_t given[] = {static_cast<int64_t>(values)..., 1};
  const int64_t* next = given;
  ((*dimensions++ = Declared != DYNAMIC ? Declared : *next, next += kCount == 5 || (kCount > 0 && Declared == DYNAMIC)),
   ...);
}

template <class... Values>
using IfIntegers = std::enable_if_t<(std::is_convertible_v<Values, int64_t> && ...), int>;

}  // namespace tegula_detail

// NOLINTBEGIN(modernize-avoid-c-arrays): kernels index these members

template <int64_t N0 = DYNAMIC, int64_t N1 = DYNAMIC, int64_t N2 = DYNAMIC, int64_t N3 = DYNAMIC, int64_t N4 = DYNAMIC>
struct Shape {
  static constexpr int64_t staticShape[5] = {N0, N1, N2, N3, N4};
  int64_t shape[5] = {};

  template <class... Values, tegula_detail::IfIntegers<Values...> = 0>
  TEGULA_UNWATCHED constexpr Shape(Values... values) {
    tegula_detail::fill_in<N0, N1, N2, N3, N4>(shape, values...);
  }
};

template <int64_t N0 = DYNAMIC, int64_t N1 = DYNAMIC, int64_t N2 = DYNAMIC, int64_t N3 = DYNAMIC, int64_t N4 = DYNAMIC>
struct Stride {
  static constexpr int64_t staticStride[5] = {N0, N1, N2, N3, N4};
  int64_t stride[5] = {};

  template <class... Values, tegula_detail::IfIntegers<Values...> = 0>
  TEGULA_UNWATCHED constexpr Stride(Values... values) {
    tegula_detail::fill_in<N0, N1, N2, N3, N4>(stride, values...);
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

namespace tegula_detail {

constexpr int64_t times(int64_t a, int64_t b) { return a == DYNAMIC || b == DYNAMIC ? DYNAMIC : a * b; }
constexpr int64_t over(int64_t a, int64_t b) { return a == DYNAMIC ? DYNAMIC : a / b; }

template <class T>
inline constexpr int64_t kPerBlock = TileConfig::alignedSize / sizeof(T);

constexpr std::array<int64_t, 5> matrix_shape(Layout layout, int64_t rows, int64_t cols, int64_t width) {
  if (layout == Layout::NZ) return {1, over(cols, width), over(rows, 16), 16, width};
  return {1, 1, 1, rows, cols};
}

constexpr std::array<int64_t, 5> matrix_strides(Layout layout, int64_t rows, int64_t cols, int64_t width) {
  const int64_t all = times(rows, cols);
  if (layout == Layout::NZ) return {all, times(rows, width), 16 * width, width, 1};
  return {all, all, all, layout == Layout::ND ? cols : 1, layout == Layout::ND ? 1 : rows};
}

template <template <int64_t...> class Five, auto Rule, class T, int64_t Rows, int64_t Cols, Layout Order>
struct OfMatrix {
  static constexpr std::array<int64_t, 5> kValues = Rule(Order, Rows, Cols, kPerBlock<T>);

  struct Type : Five<kValues[0], kValues[1], kValues[2], kValues[3], kValues[4]> {
    using Base = Five<kValues[0], kValues[1], kValues[2], kValues[3], kValues[4]>;
    constexpr Type() = default;
    constexpr Type(int64_t rows, int64_t cols) : Type(Rule(Order, rows, cols, kPerBlock<T>)) {}

   private:
    constexpr explicit Type(std::array<int64_t, 5> all) : Base(all[0], all[1], all[2], all[3], all[4]) {}
  };
};

}  // namespace tegula_detail

// The shape and the strides of a dense matrix.
template <class T, int64_t Rows = DYNAMIC, int64_t Cols = DYNAMIC, Layout Order = Layout::ND>
using TileShape2D = typename tegula_detail::OfMatrix<Shape, tegula_detail::matrix_shape, T, Rows, Cols, Order>::Type;
template <class T, int64_t Rows = DYNAMIC, int64_t Cols = DYNAMIC, Layout Order = Layout::ND>
using BaseShape2D = typename tegula_detail::OfMatrix<Stride, tegula_detail::matrix_strides, T, Rows, Cols, Order>::Type;

template <class T, class Sizes, class Strides, Layout Order = Layout::ND>
class GlobalTensor {
 public:
  using DType = T;
  using RawDType = T;
  using Shape = Sizes;
  using Stride = Strides;
  static constexpr Layout layout = Order;
  static constexpr const int64_t* staticShape = Sizes::staticShape;
  static constexpr const int64_t* staticStride = Strides::staticStride;

  TEGULA_UNWATCHED GlobalTensor(T* data = nullptr, const Shape& shape = Shape(), const Stride& stride = Stride())
      : data_(data), shape_(shape), stride_(stride) {}

  T* data() const { return data_; }
  int64_t GetShape(int dim) const { return shape_.shape[dim]; }
  int64_t GetStride(int dim) const { return stride_.stride[dim]; }

  void assign(T* data) { data_ = data; }
  TEGULA_UNWATCHED tegula_detail::sim::GlobalOperand operand() const {
    constexpr auto kType = tegula_detail::type_of<T>();
    return {data_, kType, tegula_detail::sim::Format(Order), shape_.shape, stride_.stride};
  }

 private:
  T* data_;
  Shape shape_;
  Stride stride_;
};

template <TileType Place, class T, int R, int C, BLayout Outer = BLayout::RowMajor, int ValidRows = R,
          int ValidCols = C, SLayout Inner = SLayout::NoneBox, int FractalBytes = TileConfig::fractalABSize,
          PadValue Padding = PadValue::Null>
struct Tile {
  using DType = T;
  using TileDType = T*;
  static constexpr TileType Loc = Place;
  static constexpr int Rows = R, Cols = C, Numel = R * C, ValidRow = ValidRows, ValidCol = ValidCols;
  static constexpr BLayout BFractal = Outer;
  static constexpr SLayout SFractal = Inner;
  static constexpr int SFractalSize = FractalBytes;
  static constexpr PadValue PadVal = Padding;
  static constexpr bool isRowMajor = Outer == BLayout::RowMajor, isBoxedLayout = Inner != SLayout::NoneBox;
  static constexpr int RowStride = isRowMajor ? C : 1, ColStride = isRowMajor ? 1 : R;

  static constexpr tegula_detail::sim::Type kType = tegula_detail::type_of<T>();
  static constexpr tegula_detail::sim::Format kFormat = tegula_detail::format_of(Outer, Inner);
  static constexpr int kFractalWidth = FractalBytes / 16 / sizeof(T);

  static_assert(R > 0 && C > 0 && ValidRows <= R && ValidCols <= C, "a tile's valid region must lie within it");
  static_assert(isBoxedLayout || (isRowMajor ? C : R) * sizeof(T) % TileConfig::alignedSize == 0,
                "the contiguous dimension of a tile must span a multiple of 32 bytes");
  static_assert(Inner != SLayout::RowMajor ||
                    ((R % 16 == 0 || R == 1 || Place == TileType::Vec) && C % kFractalWidth == 0),
                "a boxed tile must hold whole fractals");
  static_assert(Inner != SLayout::ColMajor || (C % 16 == 0 && R % kFractalWidth == 0),
                "a boxed tile must hold whole fractals");

  Tile() = default;
  TEGULA_UNWATCHED Tile(int64_t valid) {
    static_assert((ValidRows == DYNAMIC) != (ValidCols == DYNAMIC), "give one value for each DYNAMIC dimension");
    (ValidRows == DYNAMIC ? operand.valid_rows : operand.valid_cols) = valid;
  }
  TEGULA_UNWATCHED Tile(int64_t valid_rows, int64_t valid_cols) { SetValidShape(valid_rows, valid_cols); }

  constexpr int GetValidRow() const { return ValidRows == DYNAMIC ? operand.valid_rows : ValidRows; }
  constexpr int GetValidCol() const { return ValidCols == DYNAMIC ? operand.valid_cols : ValidCols; }
  TEGULA_UNWATCHED void SetValidRow(int64_t rows) { operand.valid_rows = ValidRows == DYNAMIC ? rows : ValidRows; }
  TEGULA_UNWATCHED void SetValidCol(int64_t cols) { operand.valid_cols = ValidCols == DYNAMIC ? cols : ValidCols; }
  TEGULA_UNWATCHED void SetValidShape(int64_t rows, int64_t cols) { SetValidRow(rows), SetValidCol(cols); }

  T* data() const {
    const int64_t offset = operand.address == tegula_detail::sim::kUnassigned ? 0 : operand.address;
    return reinterpret_cast<T*>(tegula_detail::sim::tile_pointer_base() + offset);  // NOLINT(performance-no-int-to-ptr)
  }

  // The index counts elements in the order in which they lie.
  T GetValue(int64_t index) const {
    static_assert(Place == TileType::Vec, "GetValue needs a Vec tile");
    T value;
    tegula_detail::run::read_element(operand, index, &value);
    return value;
  }
  void SetValue(int64_t index, T value) const {
    static_assert(Place == TileType::Vec, "SetValue needs a Vec tile");
    tegula_detail::run::write_element(operand, index, &value);
  }

  tegula_detail::sim::TileOperand operand = {tegula_detail::sim::Space(Place),
                                             kType,
                                             kFormat,
                                             tegula_detail::sim::Pad(Padding),
                                             FractalBytes,
                                             R,
                                             C,
                                             ValidRows,
                                             ValidCols,
                                             tegula_detail::sim::kUnassigned};
};

template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileLeft = Tile<TileType::Left, T, Rows, Cols, tegula_detail::sim::kIsA5 ? BLayout::ColMajor : BLayout::RowMajor,
                      ValidRows, ValidCols, SLayout::RowMajor>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileRight = Tile<TileType::Right, T, Rows, Cols, BLayout::RowMajor, ValidRows, ValidCols, SLayout::ColMajor>;
template <class T, int Rows, int Cols, int ValidRows = Rows, int ValidCols = Cols>
using TileAcc = Tile<TileType::Acc, T, Rows, Cols, BLayout::ColMajor, ValidRows, ValidCols, SLayout::RowMajor,
                     TileConfig::fractalCSize>;

template <class T, class = void>
inline constexpr bool is_tile_data_v = false;
template <class T>
inline constexpr bool is_tile_data_v<T, std::void_t<decltype(T::Loc)>> = true;
template <class T, class = void>
inline constexpr bool is_global_data_v = false;
template <class T>
inline constexpr bool is_global_data_v<T, std::void_t<decltype(T::layout)>> = true;

template <class Object, class Address>
TEGULA_UNWATCHED void TASSIGN(Object& object, Address address) {
  if constexpr (is_global_data_v<Object>) {
    object.assign(address);
  } else {
    static_assert(std::is_integral_v<Address> || std::is_enum_v<Address>,
                  "TASSIGN takes a tile's address as an integer");
    const uint64_t above_base = static_cast<uint64_t>(address) - tegula_detail::sim::tile_pointer_base();
    object.operand.address = static_cast<int64_t>(above_base >> 32 == 0 ? above_base : address);
  }
}

// Its address is checked where the tile is used, like any other.
template <size_t Address, class TileData>
void TASSIGN(TileData& tile) {
  tile.operand.address = Address;
}

template <class To, class From>
TEGULA_UNWATCHED void TRESHAPE(To& to, const From& from) {
  static_assert(To::Loc == From::Loc && To::isBoxedLayout == From::isBoxedLayout &&
                    To::Numel * sizeof(typename To::DType) == From::Numel * sizeof(typename From::DType),
                "TRESHAPE needs tiles of one buffer and size, both boxed or both not");
  to.operand.address = from.operand.address;
}

}  // namespace pto
