#pragma once

// All that we need of torch_npu, which is outside PyTorch's stable ABI. Never run on hardware.

#include <functional>

#include "core/index.h"

namespace tegula::bridge {

// Of the current device.
Index count_cube_cores();

// Calls launch(stream), with the current stream, after what torch_npu has queued for it. That may be on another thread.
void enqueue(std::function<void(void*)> launch);

}  // namespace tegula::bridge
