#pragma once

#include "core/launcher.h"

namespace tegula::geometry {

// The table of a kernel that has no vector code of its own, and so is compiled once.
template <class Launcher>
constexpr PerIsa<Launcher*> on_every_isa(Launcher* launcher) {
  PerIsa<Launcher*> table{};
  table.fill(launcher);
  return table;
}

}  // namespace tegula::geometry
