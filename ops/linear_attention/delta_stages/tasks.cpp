#include "linear_attention/delta_stages/tasks.h"

#include <algorithm>
#include <string>

#include "core/error.h"
#include "core/executor.h"

namespace tegula {

HeadChunks::HeadChunks(const Chunking& chunking, const TensorView& like)
    : chunking_(chunking),
      chunks_({chunking.op, chunking.cu_seqlens, like.sizes[0], like.sizes[2]}, chunking.length),
      heads_(like.sizes[1]) {}

void HeadChunks::expect_one_for_each_chunk(const TensorView& states) const {
  if (heads_ == 0 || states.sizes[0] == chunks_.count()) return;
  refuse(chunking_.op, chunking_.count_from, "right for " + std::to_string(chunks_.count()) + " chunks",
         "a count of " + std::to_string(states.sizes[0]));
}

void HeadChunks::in_parallel(Index width, FunctionRef<void(Range)> work) const {
  if (count() > 0)
    parallel_ranges(count(), kElementsWorthATask / (chunks_.longest() * std::max<Index>(width, 1)), work);
}

}  // namespace tegula
