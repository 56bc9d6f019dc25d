// Fits a kernel into UB, and wraps its program in a file.

#include "triton/ascend/compile.h"

#include <algorithm>
#include <cctype>

#include "triton/ascend/emitter.h"
#include "triton/rewrites.h"
#include "triton/splitting.h"

namespace tegula::triton::ascend {
namespace {

constexpr Index kSmallestSlot = 1 << 10, kLargestSlot = 16 << 10;
constexpr int kMostHalvings = 16;

// The buffers that transfers pass through.
struct Rings {
  Index slot_bytes, load_slots, store_slots;

  Index bytes() const { return slot_bytes * (load_slots + store_slots); }
};

// With two slots, a load runs while the last is converted. With four, so do both of the next turn of a typical loop.
Rings rings_within(Index room, Index largest_transfer) {
  const Index wanted = std::clamp(largest_transfer, kSmallestSlot, kLargestSlot);
  if (const Rings best{wanted, 4, 2}; best.bytes() <= room) return best;
  for (Index bytes = wanted; bytes >= kSmallestSlot; bytes /= 2) {
    if (const Rings doubled{bytes, 2, 1}; doubled.bytes() <= room) return doubled;
  }
  return {kSmallestSlot, 1, 1};
}

std::string identifier(std::string name) {
  std::replace_if(name.begin(), name.end(), [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return "triton_" + name;
}

void write_entry(Source& out, const Kernel& kernel, const Emitted& program) {
  const auto entry = out.scope("AICORE inline void ", identifier(kernel.name), "(const triton::Arguments& arguments)");
  const bool has_products = !program.products.empty();
  out.line("const triton::Grid& grid = arguments.grid;");
  if (has_products) {
    std::vector<std::string> names(program.products.size());
    for (std::size_t place = 0; place < names.size(); ++place) names[place] = cat("triton::Product", place + 1);
    out.line("#ifdef __DAV_CUBE__");
    out.line("triton::serve_products<", joined(names), ">(grid.workspace);");
    out.line("#else");
  }
  out.line("triton::Transfers memory;");
  if (has_products) out.line("triton::Products<triton::Transfers> products(memory, grid.workspace);");
  {
    const auto loop = out.scope("for (Index task = first_task(); task < grid.x * grid.y * grid.z * ", kernel.parts,
                                "; task += task_step())");
    out.line("triton::run(arguments, {grid, task, ", kernel.parts, "}, memory", has_products ? ", products);" : ");");
    out.line("memory.forget_stores();");
  }
  if (has_products) out.line("#endif");
}

std::string file_of(const Kernel& kernel, const Emitted& program, const Rings& rings) {
  const bool has_products = !program.products.empty();
  Source out;
  out.line("// Compiled from Triton by Tegula. Such kernels have been run on the simulator, never on hardware.");
  out.line(
      "// Launch it on at most one block for each core",
      has_products ? cat(", with a workspace of ", kernel.workspace_bytes, " bytes for each vector core.\n") : ".\n");
  out.line("#include \"npu/triton/launch.h\"\n\nnamespace tegula::npu::triton {\n");
  {
    const Source::Scope fields(out, "struct Arguments", "};");
    out.line("Grid grid;");
    for (std::size_t place = 0; place < kernel.parameters.size(); ++place) {
      out.line("alignas(8) std::int", 8 * bytes_of(kernel.parameters[place]), "_t a", place, ";  // ",
               name_of(kernel.parameters[place]));
    }
  }
  out.line("\n}  // namespace tegula::npu::triton\n\n#ifdef __CCE_AICORE__\n#include \"npu/triton/kernel.h\"\n");
  out.line("namespace tegula::npu::triton {\n");
  out.line("using Transfers = Memory<", program.end_of_tiles, ", ", rings.slot_bytes, ", ", rings.load_slots, ", ",
           rings.store_slots, ">;");
  for (std::size_t place = 0; place < program.products.size(); ++place) {
    out.line("using Product", place + 1, " = Product<", place + 1, ", ", program.products[place], ">;");
  }
  out.line(
      "\n#ifdef __DAV_VEC__\nAICORE inline void run(const Arguments& arguments, const Program& program, Transfers& "
      "memory",
      has_products ? ", Products<Transfers>& products)" : ")");
  out.line(program.body, "#endif\n\n}  // namespace tegula::npu::triton\n\nnamespace tegula::npu {\n");
  write_entry(out, kernel, program);
  out.line("\n}  // namespace tegula::npu\n#endif\n");
  out.line("TEGULA_ASCEND_KERNEL(", has_products ? "mixed, " : "vector, ", identifier(kernel.name),
           ", triton::Arguments);");
  return out.text();
}

Kernel fitted(Module& module, const Options& options) {
  unfold_branches(module);
  const Op& function = module.kernel();
  Kernel kernel{function.text("sym_name"), function.location, {}, {}};
  for (const Value* parameter : function.body().arguments) kernel.parameters.push_back(parameter->type.element);
  for (int bit = 0;; ++bit, kernel.parts *= 2) {
    const Emitted program = Emitter(function).run();
    const Rings rings = rings_within(options.ub_bytes - program.end_of_tiles, program.largest_transfer);
    kernel.ub_bytes = program.end_of_tiles + rings.bytes();
    if (kernel.ub_bytes > options.ub_bytes && bit < kMostHalvings && halve_tiles(module, bit)) continue;
    kernel.workspace_bytes = program.workspace_bytes;
    kernel.source = file_of(kernel, program, rings);
    return kernel;
  }
}

}  // namespace

Kernel compile(std::string_view ttir, const Options& options) {
  return with_prepared(ttir, [&](Module& module) { return fitted(module, options); });
}

}  // namespace tegula::triton::ascend
