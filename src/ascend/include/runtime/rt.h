#pragma once

#include <cstdint>

using rtError_t = std::int32_t;

inline constexpr rtError_t RT_ERROR_NONE = 0;

// The address for set_ffts_base_addr, which the simulator does not need. The build links the name to libtegula_ascend.
extern "C" rtError_t rtGetC2cCtrlAddr(std::uint64_t* address, std::uint32_t* bytes);
