#pragma once

// What a compiled kernel asks of libtegula_ascend. The instructions' templates only check types and call these.
// It is private, and changes with the library. Like all that kernels include, it is C++17.

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)

namespace tegula::ascend {

enum class Pipe : std::uint8_t { s, v, m, mte1, mte2, mte3, fix, all };
enum class Space : std::uint8_t { ub, l1, l0a, l0b, l0c, bias, global, constant };
enum class Type : std::uint8_t { f32, f16, bf16, i8, u8, i16, u16, i32, u32, i64, u64 };
// The first letter is the order of the fractals, and the second that within one: Z by rows, N by columns.
enum class Format : std::uint8_t { nd, dn, nz, zn, zz, nn };
enum class Pad : std::uint8_t { none, zero, max, min };
enum class Rounding : std::uint8_t { none, even, away, floor, ceil, truncate, odd };
enum class Phase : std::uint8_t { none, partial, final };
// Which vector cores of its block a cube core's move reaches.
enum class Delivery : std::uint8_t { first, second, split_rows, split_cols };
// What gets one value from a reduction, or in a broadcast.
enum class Each : std::uint8_t { row, col };

// clang-format off
enum class Op : std::uint8_t {
  copy, abs, neg, bit_not, relu, exp, log, sqrt, rsqrt, reciprocal,
  add, sub, mul, div, max, min, fmod, rem, pow, prelu, exp_sub, relu_sub, bit_and, bit_or, bit_xor, shl, shr,
  add_add, sub_add, mul_add, relu_mul_add,
  eq, ne, lt, gt, le, ge,
};
// clang-format on

inline constexpr std::int64_t kUnassigned = INT64_MIN;

struct TileOperand {
  Space space;
  Type type;
  Format format;
  Pad pad;
  std::int32_t fractal_bytes;
  std::int32_t rows, cols;
  std::int64_t valid_rows, valid_cols;
  std::int64_t address;
};

struct GlobalOperand {
  const void* data;
  Type type;
  Format format;
  const std::int64_t* shape;  // five of each
  const std::int64_t* strides;
};

// A tile, a scalar of the destination's type, or nothing.
struct Operand {
  const TileOperand* tile = nullptr;
  const void* scalar = nullptr;
};

struct MoveOptions {
  std::int64_t from_row = 0, from_col = 0;
  std::int64_t to_row = 0, to_col = 0;
  bool relu = false;
  Delivery delivery = Delivery::first;
};

// `name` is the instruction's, for findings. `scratch` may be null.
namespace instruction {

using Tile = const TileOperand&;
using OptionalTile = const TileOperand*;

void load(Tile to, const GlobalOperand& from);
void store(const GlobalOperand& to, Tile from, Phase phase, bool adds, bool relu);
void move(Tile to, Tile from, const MoveOptions& options);
void extract(Tile to, Tile from, const MoveOptions& options);
void insert(Tile to, Tile from, const MoveOptions& options);
void fill_padding(const char* name, Tile to, Tile from);
void fill(Tile to, const void* scalar);
void read_element(Tile tile, std::int64_t index, void* value);
void write_element(Tile tile, std::int64_t index, const void* value);

void map(const char* name, Op op, Tile to, Operand a, Operand b = {}, Operand c = {}, OptionalTile scratch = nullptr);
void map_partly(const char* name, Op op, Tile to, Tile a, Tile b);
void broadcast(const char* name, Each each, Tile to, Tile from);
void map_broadcast(const char* name, Op op, Each each, Tile to, Tile a, Tile b, OptionalTile scratch);
void convert(Tile to, Tile from, Rounding rounding, bool saturates);
void compare(const char* name, Op op, Tile mask, Tile a, Operand b, bool takes_first_of_b);
void select(const char* name, Tile to, Tile mask, Tile a, Operand b, Tile scratch);
void reduce(const char* name, Op op, Each each, OptionalTile values, OptionalTile places, Tile from,
            OptionalTile scratch);
void transpose(Tile to, Tile from, Tile scratch);
void gather(Tile to, Tile from, Tile indices, Tile scratch);
void gather_every(Tile to, Tile from, int first, int period);
void count_from(Tile to, const void* start, bool descends, OptionalTile scratch);
void triangle(Tile to, bool is_upper, std::int64_t diagonal);

// `addend` is an accumulator, a bias, or null.
void multiply(const char* name, Tile c, Tile a, Tile b, OptionalTile addend, Phase phase, bool is_one_row);

void set_flag(Pipe from, Pipe to, std::int64_t id);
void wait_flag(Pipe from, Pipe to, std::int64_t id);
void pipe_barrier(Pipe pipe);
void signal_cores(const char* name, Pipe pipe, std::uint64_t config);
void wait_for_cores(const char* name, Pipe pipe, std::int64_t id);
void signal_partner(const char* name, Pipe pipe, std::int64_t id);
void wait_for_partner(const char* name, Pipe pipe, std::int64_t id);

}  // namespace instruction

// A tile's `data()` is its address above this, whose low 32 bits are zero. So it serves as an offset and as a pointer.
std::uint64_t tile_pointer_base();
[[noreturn]] void trap(const char* reason);

enum class KernelKind : std::uint8_t { vector, cube, mixed };

struct Argument {
  const void* value;
  std::size_t size;
  bool is_pointer;
};

using Entry = void (*)(void* const* arguments);

struct LaunchRequest {
  const char* unit;     // the source file
  const char* closure;  // the launch within it
  const char* kernel;
  KernelKind kind;
  bool is_a5;
  std::int64_t blocks;
  const Argument* arguments;
  std::size_t argument_count;
};

// A file is compiled once for each kind of core, and each copy registers its side of every launch.
bool register_entry(const char* unit, const char* closure, bool is_cube, Entry entry) noexcept;
void launch(const LaunchRequest& request);

}  // namespace tegula::ascend

// The running core's indices. Kernels use the first two as variables.
extern "C" {
extern std::int64_t block_idx __asm__("tegula_ascend_block_idx");
extern std::int64_t block_num __asm__("tegula_ascend_block_num");
extern std::int64_t tegula_ascend_subblock_id;
extern std::int64_t tegula_ascend_subblock_count;
}

#pragma GCC visibility pop
