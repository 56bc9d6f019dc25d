#pragma once

// The memory that a launch may reach. Tensors often lie side by side, where an access that leaves one would land in the
// next and pass for good. So a kernel's pointer arguments point to windows that lie far apart. A window stays empty
// until the kernel dereferences such a pointer itself, and then the tensor moves in for the rest of the launch.

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "ascend/machine/mapping.h"

namespace tegula::ascend {

struct Buffer {
  Range addresses;
  std::string name;
};

struct Region {
  enum class Use : std::uint8_t { buffer, constants, variables };  // The last two belong to a loaded library.

  Range real;
  std::string name;
  Use use = Use::buffer;
  Index window = 0;
  Range territory{};  // the window and the gaps around it
  bool has_moved = false;

  Index home() const { return has_moved ? window : real.begin; }
};

class GlobalMemory {
 public:
  struct Found {
    Region* region = nullptr;
    Index origin = 0;  // the region's first byte, among the addresses that were asked for
  };

  // Replaces each of the pointers that leads into a buffer.
  GlobalMemory(std::vector<Buffer> buffers, std::span<Index* const> pointers);
  GlobalMemory(const GlobalMemory&) = delete;
  GlobalMemory& operator=(const GlobalMemory&) = delete;
  ~GlobalMemory();

  // The region that an address is meant for, whether or not it lies within it.
  Found find(Index address);
  // For a fault: false if the address is in no window, or its tensor has moved already.
  bool move_in(Index address);
  void move_all_in();

 private:
  Region* region_of(Index pointer);
  void place_windows(std::span<Region* const> regions);
  bool move_in(Region& region);

  std::deque<Region> regions_;
  Mapping windows_;
};

}  // namespace tegula::ascend
