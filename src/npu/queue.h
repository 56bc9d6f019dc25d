#pragma once

// The host's side of the Ascend kernels. A chip and the simulator share all of it but its virtual functions.

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "core/launcher.h"
#include "core/tensor_view.h"
#include "npu/matrix.h"

namespace tegula::npu {

struct Chip {
  bool is_a5 = false;
  Index cube_cores = 0;  // each with two vector cores
};

// Global memory that an operator's kernels may touch.
struct Region {
  const char* name;
  const void* start;
  Index bytes;
};

// For what an operator takes and its Ascend kernel does not. Python then copies the arguments, or uses PyTorch.
[[noreturn]] TEGULA_API void decline(std::string_view argument, std::string_view requirement, std::string_view got);
const char* name_of(DType dtype);

enum class Layouts : std::uint8_t { rows, rows_or_columns };

// A program is a kernel's source file, by its path in src or ops and without `.cpp`.
class TEGULA_API Queue : public Target {
 public:
  using Launcher = void (*)(const void* params, Queue& queue);
  static bool add_launcher(const char* kernel, Launcher launcher);

  explicit Queue(Chip chip) : chip_(chip) {}
  void launch(std::string_view kernel, const void* params) final;

  Chip chip() const { return chip_; }
  // On the simulator a launcher checks values, such as offsets. On a chip it cannot, so the kernels guard.
  virtual bool can_read_values() const = 0;
  // The GEMM instance that every product must use, unless this is empty.
  virtual std::string_view forced_instance() const { return {}; }

  // Of rank 4 at most. An absent view gives absent matrices.
  Matrices matrices(const char* name, const TensorView& view, Layouts layouts = Layouts::rows);
  Matrix matrix(const char* name, const TensorView& view) { return matrices(name, view).first; }
  // For tensors that are cut into the same rows, and may have merged their leading dimensions differently.
  std::vector<Matrices> rows_alike(std::initializer_list<std::pair<const char*, TensorView>> tensors);
  // It checks the bounds if it can read them. `like` is [B, H, T, ...].
  Chunks chunks(const char* op, const TensorView& cu_seqlens, const TensorView& like, Index length);
  // Uninitialised and contiguous, until the operator returns.
  TensorView take(DType dtype, std::initializer_list<Index> sizes);

  template <class Arguments>
  void run_on_vectors(const char* program, const Arguments& arguments) {
    run(program, arguments.tasks(), 2 * chip_.cube_cores, &arguments, sizeof arguments);
  }
  template <class Arguments>
  void run_on_cubes(const char* program, const Arguments& arguments) {
    run(program, arguments.tasks(), chip_.cube_cores, &arguments, sizeof arguments);
  }
  // See npu/pipeline.h.
  template <class Arguments>
  void run_pipeline(const char* program, Arguments arguments) {
    SlotLayout layout;
    arguments.slot(layout);
    const auto slot_bytes = static_cast<Index>(layout.next);
    const TensorView slots = take(DType::i8, {2 * std::min(arguments.tasks(), chip_.cube_cores), slot_bytes});
    arguments.workspace = {reinterpret_cast<std::uint64_t>(slots.data), slot_bytes};
    run_on_cubes(program, arguments);
  }

 protected:
  const std::vector<Region>& regions() const { return regions_; }

 private:
  virtual void start(const char* program, std::uint32_t blocks, const void* arguments, std::size_t bytes) = 0;
  virtual void* take_bytes(Index bytes) = 0;
  virtual void release_bytes() = 0;

  void run(const char* program, Index tasks, Index cores, const void* arguments, std::size_t bytes) {
    if (tasks > 0) start(program, std::min(tasks, cores), arguments, bytes);
  }

  Chip chip_;
  std::vector<Region> regions_;
};

}  // namespace tegula::npu

// At global scope. Makes tegula::npu::NAME(params, queue) the Ascend launcher of the kernel tegula::NAME.
#define TEGULA_ASCEND_LAUNCHER(name, Params)                                                      \
  [[maybe_unused]] static const bool name##_has_launcher =                                        \
      tegula::npu::Queue::add_launcher(#name, [](const void* params, tegula::npu::Queue& queue) { \
        tegula::npu::name(*static_cast<const tegula::Params*>(params), queue);                    \
      })
