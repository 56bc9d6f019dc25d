#include "triton/host/launch.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstring>

#include "core/executor.h"
#include "core/flush_denormals.h"
#include "core/scratch.h"
#include "triton/host/maths.h"
#include "triton/host/narrow_floats.h"
#include "triton/source.h"

namespace tegula::triton {
namespace {

std::string id_of(const Program& program) {
  return cat('(', program.id[0], ", ", program.id[1], ", ", program.id[2], ')');
}

void fail(const Program& program, int site) {
  throw ProgramError(program, site, cat("fails the assertion: ", program.launch.site_texts[site]));
}

std::string number(Scalar type, bool is_signed, bool in_hex, std::uint64_t bits) {
  const int width = 8 * static_cast<int>(bytes_of(type));
  std::array<char, 400> text{};
  if (in_hex || type == Scalar::pointer) {
    std::snprintf(text.data(), text.size(), "0x%0*lx", width / 4, bits);
  } else if (is_float(type)) {
    const auto low = static_cast<std::uint32_t>(bits);
    std::snprintf(text.data(), text.size(), "%f",
                  type == Scalar::f64   ? std::bit_cast<double>(bits)
                  : type == Scalar::f32 ? std::bit_cast<float>(low)
                                        : FloatFormat::of(type).decode(low));
  } else {
    return is_signed ? cat(static_cast<Index>(bits << (64 - width)) >> (64 - width)) : cat(bits);
  }
  return text.data();
}

}  // namespace

ProgramError::ProgramError(const Program& program, int site, const std::string& message)
    : std::runtime_error(cat("program ", id_of(program), ' ', message)), site(site) {}

void check(const Program& program, int site, Index address, Index bytes, bool writes) {
  const Argument* nearest = nullptr;
  const auto distance = [&](const Argument& tensor) {
    return std::max(static_cast<double>(tensor.addresses.begin) - static_cast<double>(address),
                    static_cast<double>(address) - static_cast<double>(tensor.addresses.end - 1));
  };
  for (const Argument& tensor : std::span(program.launch.tensors, program.launch.tensor_count)) {
    if (address >= tensor.addresses.begin && address <= tensor.addresses.end - bytes) return;
    if (nearest == nullptr || distance(tensor) < distance(*nearest)) nearest = &tensor;
  }
  const char* verb = writes ? "stores" : "loads";
  if (nearest == nullptr)
    throw ProgramError(program, site, cat(verb, " at address ", address, ", and was given no tensor"));
  const Index offset = address - nearest->addresses.begin;
  throw ProgramError(program, site,
                     cat(verb, " outside the tensors that it was given: bytes ", offset, " to ", offset + bytes - 1,
                         " of `", nearest->name, "`, which has ", nearest->addresses.size()));
}

void print(const Program& program, int site, Scalar type, bool is_signed, bool in_hex, const void* values, int rank,
           const Index* shape) {
  const char* prefix = program.launch.site_texts[site];
  std::string text = values == nullptr ? cat("pid ", id_of(program), prefix, '\n') : "";
  Index count = values == nullptr ? 0 : 1;
  for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
  for (Index lane = 0; lane < count; ++lane) {
    std::vector<std::string> indices(rank);
    for (Index axis = rank, rest = lane; axis-- > 0; rest /= shape[axis]) {
      indices[axis] = cat(rest % shape[axis]);
      indices[axis].insert(0, cat(shape[axis]).size() - indices[axis].size(), ' ');
    }
    std::uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(values) + lane * bytes_of(type), bytes_of(type));
    text += cat("pid ", id_of(program), " idx (", joined(indices), ')', prefix, number(type, is_signed, in_hex, bits),
                '\n');
  }
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

void run(const Launch& launch) {
  static const Host host{load, begin_store, store, atomic, dot, unscale, check, fail, print, all_maths()};
  const auto [width, height, depth] = launch.grid;
  std::atomic<bool> has_failed{false};
  parallel_ranges(Index{width} * height * depth, 1, [&, width = width, height = height, depth = depth](Range programs) {
    const FlushDenormals kept(false);  // as on a GPU
    Scratch scratch;
    Program program{
        host,
        launch,
        launch.arguments,
        scratch.take<char>(launch.arena_bytes),
        launch.is_checked,
        {static_cast<std::int32_t>(programs.begin % width), static_cast<std::int32_t>(programs.begin / width % height),
         static_cast<std::int32_t>(programs.begin / width / height)},
        {width, height, depth}};
    try {
      for (Index done = 0; done < programs.size() && !has_failed.load(std::memory_order_relaxed); ++done) {
        launch.entry(program);
        for (int axis = 0; axis < 3 && ++program.id[axis] == program.grid[axis]; ++axis) program.id[axis] = 0;
      }
    } catch (...) {
      has_failed = true;
      throw;
    }
  });
}

}  // namespace tegula::triton
