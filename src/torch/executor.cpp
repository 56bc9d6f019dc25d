// Loading this library makes every kernel run on PyTorch's own threads, as many as torch.set_num_threads allows.

#include "core/executor.h"

#include <torch/csrc/stable/ops.h>

namespace tegula::bridge {
namespace {

class TorchExecutor final : public Executor {
 public:
  TorchExecutor() noexcept { install_executor(this); }

  int thread_count() const override { return static_cast<int>(torch::stable::get_num_threads()); }

  void run(int threads, FunctionRef<void(int)> worker) override {
    torch::stable::parallel_for(0, threads, 1,
                                [worker](Index begin, Index /*end*/) { worker(static_cast<int>(begin)); });
  }
};

TorchExecutor executor;

}  // namespace
}  // namespace tegula::bridge
