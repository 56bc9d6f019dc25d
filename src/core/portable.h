#pragma once

#include "core/launcher.h"

// For a kernel that wider vectors would not speed up. It follows the definition of tegula::portable::NAME, at global
// scope in a source that is compiled once, and that one launcher then serves every instruction set.
#define TEGULA_PORTABLE_ADDRESS(set, operator_set, name) &::tegula::portable::name,
#define TEGULA_PORTABLE_KERNEL(name) \
  decltype(tegula::name) tegula::name = {#name, {TEGULA_FOR_EACH_ISA(TEGULA_PORTABLE_ADDRESS, name)}}
