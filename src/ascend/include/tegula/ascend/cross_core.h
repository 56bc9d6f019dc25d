#pragma once

// PTO's barrier across cores, and its queue in global memory between a cube core and its vector cores.

#include "tegula/ascend/moves.h"

namespace pto {

enum class SyncCoreType : uint8_t { AIVOnly, AICOnly, Mix };
enum class TileSplitAxis : uint8_t { TILE_NO_SPLIT, TILE_UP_DOWN, TILE_LEFT_RIGHT };
enum Direction : uint8_t { DIR_C2V = 1, DIR_V2C, DIR_BOTH, DIR_C2V_GM, DIR_V2C_GM };

inline constexpr int kCvMaxCores = 25;

// The slot of a block's queues. Here a cube core and its vector cores always share their block's index.
inline int TSYNC_CVID(int block, void* /*mailbox*/) { return block; }

namespace tegula_detail {

inline constexpr sim::Pipe kStorePipe = sim::kIsCube ? sim::Pipe::fix : sim::Pipe::mte3;

constexpr uint64_t signal_config(int mode, int id) { return 1 | mode << 4 | id << 8; }

// To or from the other kind of core in the block.
inline void signal_across(const char* name, sim::Pipe pipe, int id) {
  if (!sim::kIsA5) return run::signal_cores(name, pipe, signal_config(2, id));
  run::signal_partner(name, pipe, id);
  if (sim::kIsCube) run::signal_partner(name, pipe, id + 16);
}

inline void wait_across(const char* name, sim::Pipe pipe, int id) {
  if (!sim::kIsA5) return run::wait_for_cores(name, sim::Pipe::s, id);
  run::wait_for_partner(name, pipe, id);
  if (sim::kIsCube) run::wait_for_partner(name, pipe, id + 16);
}

}  // namespace tegula_detail

// It takes the flags 11 to 14. It waits for no pipe, so a store may still be on its way afterwards.
template <SyncCoreType Cores = SyncCoreType::AIVOnly>
void SYNCALL() {
  using namespace tegula_detail;
  const auto join_own_kind = [](int id) {
    run::signal_cores("SYNCALL", sim::Pipe::s, signal_config(0, id));
    run::wait_for_cores("SYNCALL", sim::Pipe::s, id);
  };
  if (Cores != SyncCoreType::Mix) {
    if (sim::kIsCube == (Cores == SyncCoreType::AICOnly)) join_own_kind(sim::kIsCube ? 11 : 14);
  } else if (sim::kIsCube) {
    wait_across("SYNCALL", sim::Pipe::s, 12);
    join_own_kind(11);
    signal_across("SYNCALL", sim::Pipe::s, 13);
  } else {
    signal_across("SYNCALL", sim::Pipe::s, 12);
    wait_across("SYNCALL", sim::Pipe::s, 13);
  }
}

// Flag `FlagId` says that a slot is full, and the next flag that `SyncPeriod` slots are free again.
template <uint8_t FlagId, uint8_t Way, uint32_t SlotBytes, uint32_t Slots, uint32_t LocalSlots = 2,
          bool IsNoSplit = false, bool HasUnitFlag = false>
class TPipe {
  static_assert(Way == DIR_C2V_GM || Way == DIR_V2C_GM ||
                    (!tegula_detail::sim::kIsA5 && (Way == DIR_C2V || Way == DIR_V2C)),
                "the simulator supports a TPipe only in one direction, through global memory");
  static_assert(Slots >= 1 && !IsNoSplit, "the simulator's TPipe needs a slot, and both vector cores");

 public:
  struct RingFiFo {
    static constexpr uint32_t SLOT_SIZE = SlotBytes, SLOT_NUM = Slots, LOCAL_SLOT_NUM = LocalSlots;
  };
  static constexpr uint32_t SyncPeriod = Slots <= 2 ? Slots : Slots / 2;

  TPipe(void* slots, uint32_t vector_buffer, uint32_t cube_buffer)
      : slots_(static_cast<char*>(slots)), local_buffer_(tegula_detail::sim::kIsCube ? cube_buffer : vector_buffer) {}
  TPipe(const TPipe&) = delete;
  TPipe& operator=(const TPipe&) = delete;

  // The producer collects the signals that it did not need, so that none is left for the next kernel.
  ~TPipe() {
    for (; credits_ < allocated_ / SyncPeriod; ++credits_)
      tegula_detail::wait_across("~TPipe", tegula_detail::kStorePipe, FlagId + 1);
  }

  template <class T>
  T* allocate(TileSplitAxis split, int64_t rows, int64_t cols) {
    if (allocated_ >= Slots + credits_ * SyncPeriod) {
      tegula_detail::wait_across("TALLOC", tegula_detail::kStorePipe, FlagId + 1);
      ++credits_;
    }
    return share_of<T>(allocated_++, split, rows, cols);
  }
  void push() { tegula_detail::signal_across("TPUSH", tegula_detail::kStorePipe, FlagId); }

  template <class T>
  T* pop(TileSplitAxis split, int64_t rows, int64_t cols) {
    tegula_detail::wait_across("TPOP", tegula_detail::sim::Pipe::mte2, FlagId);
    return share_of<T>(popped_++, split, rows, cols);
  }
  void free() {
    if (++freed_ % SyncPeriod == 0) tegula_detail::signal_across("TFREE", tegula_detail::sim::Pipe::mte2, FlagId + 1);
  }

  uint64_t local_slot(uint64_t bytes) const { return local_buffer_ + popped_ % LocalSlots * bytes; }

 private:
  // The sizes are those of this core's share.
  template <class T>
  T* share_of(uint64_t number, TileSplitAxis split, int64_t rows, int64_t cols) const {
    const int64_t half = split == TileSplitAxis::TILE_UP_DOWN ? rows * cols : cols;
    const int64_t skipped = split == TileSplitAxis::TILE_NO_SPLIT ? 0 : get_subblockid() * half;
    return reinterpret_cast<T*>(slots_ + number % Slots * SlotBytes) + skipped;
  }

  char* slots_;
  uint64_t local_buffer_;
  uint64_t allocated_ = 0, credits_ = 0, popped_ = 0, freed_ = 0;
};

namespace tegula_detail {

template <class TileData, TileSplitAxis Split>
using SlotOf = GlobalTensor<
    typename TileData::DType, Shape<1, 1, 1, TileData::Rows, TileData::Cols>,
    Stride<1, 1, 1, int64_t{TileData::Cols} * (!sim::kIsCube && Split == TileSplitAxis::TILE_LEFT_RIGHT ? 2 : 1), 1>>;

}  // namespace tegula_detail

template <class Pipe, class Global, TileSplitAxis Split>
void TALLOC(Pipe& pipe, Global& slot) {
  slot.assign(pipe.template allocate<typename Global::DType>(Split, slot.GetShape(3), slot.GetShape(4)));
}

// Takes a slot from TALLOC, or a tile to store in the next one.
template <class Pipe, class Data, TileSplitAxis Split>
void TPUSH(Pipe& pipe, [[maybe_unused]] Data& data) {
  if constexpr (is_tile_data_v<Data>) {
    tegula_detail::SlotOf<Data, Split> slot;
    TALLOC<Pipe, decltype(slot), Split>(pipe, slot);
    TSTORE(slot, data);
  }
  pipe.push();
}

// Gives a slot for TFREE, or loads a tile, which it also places.
template <class Pipe, class Data, TileSplitAxis Split>
void TPOP(Pipe& pipe, Data& data) {
  if constexpr (is_tile_data_v<Data>) {
    tegula_detail::SlotOf<Data, Split> slot;
    TASSIGN(data, pipe.local_slot(Data::Numel * sizeof(typename Data::DType)));
    TPOP<Pipe, decltype(slot), Split>(pipe, slot);
    TLOAD(data, slot);
    pipe.free();
  } else {
    data.assign(pipe.template pop<typename Data::DType>(Split, data.GetShape(3), data.GetShape(4)));
  }
}

template <class Pipe, class Global, TileSplitAxis Split>
void TFREE(Pipe& pipe, Global& /*slot*/) {
  pipe.free();
}

// TPOP has already freed a tile's slot.
template <class Pipe, TileSplitAxis Split = TileSplitAxis::TILE_NO_SPLIT>
void TFREE(Pipe& /*pipe*/) {}

}  // namespace pto
