// A site is known by its key, its row-major place in the grid of all batches, and is found through a hash table. So
// time and memory follow the sites, and not the grid.

#include <algorithm>
#include <array>
#include <numeric>
#include <string>

#include "core/error.h"
#include "core/executor.h"
#include "core/portable.h"
#include "geometry/cell_table.h"
#include "geometry/rows.h"
#include "geometry/sparse_conv/kernel.h"

namespace tegula::portable {
namespace {

using geometry::CellTable;
using geometry::kMostRows;

constexpr Index kNowhere = CellTable::kNowhere;
// Most neighbours of a site are absent.
constexpr Index kSlotsPerSite = 8;

using Keys = std::array<Index, CellTable::kBatch>;
using Numbers = std::array<std::int32_t, CellTable::kBatch>;

// Runs task(0) ... task(count - 1), each of which visits `sites`.
void for_each_pass(Index count, Index sites, FunctionRef<void(Index)> task) {
  parallel_ranges(count, kElementsWorthATask / (sites + 1), [&](Range some) {
    for (Index pass = some.begin; pass < some.end; ++pass) task(pass);
  });
}

// A column before the coordinates is the batch index.
Index* checked_keys(Scratch& scratch, const char* op, const char* name, const TensorView& sites, Index batch_size,
                    const SparseWindow& window) {
  const Index count = sites.sizes[0];
  const Index first_axis = sites.sizes[1] - std::ssize(window.axes);
  auto* keys = scratch.take<Index>(count);
  std::fill_n(keys, count, 0);
  for (Index col = 0; col < sites.sizes[1]; ++col) {
    const TensorView column = sites.select(1, col);
    const Index size = col < first_axis ? batch_size : window.axes[col - first_axis].in_size;
    for (Index site = 0; site < count; ++site) {
      const Index place = column.integer(site);
      if (place < 0 || place >= size) {
        refuse(op, name, "in [0, " + std::to_string(size) + ") in column " + std::to_string(col),
               std::to_string(place) + " in row " + std::to_string(site));
      }
      keys[site] = keys[site] * size + place;
    }
  }
  return keys;
}

// Where one offset takes each site. A key is a sum of a term for each axis, and a term of kNowhere spoils it.
struct Destinations {
  std::array<const Index*, SparseWindow::kMostAxes + 1> terms;
  Index term_count;

  // For the sites site_at(0) ... site_at(count - 1).
  template <class SiteAt>
  Keys of(Index count, SiteAt site_at) const {
    Keys keys;
    std::fill_n(keys.begin(), count, 0);
    for (const Index* term : std::span(terms).first(term_count)) {
      for (Index at = 0; at < count; ++at) {
        // The shift spreads a sign over all the bits, which is kNowhere.
        keys[at] = (keys[at] + term[site_at(at)]) | (keys[at] | term[site_at(at)]) >> 63;
      }
    }
    return keys;
  }

  Keys of(Range sites) const {
    return of(sites.size(), [=](Index at) { return sites.begin + at; });
  }
};

// The terms for each tap of each axis, which all the offsets with that tap share.
class Reach {
 public:
  Reach(Scratch& scratch, const TensorView& sites, const SparseWindow& window)
      : window_(window), count_(sites.sizes[0]) {
    const Index axes = std::ssize(window.axes);
    const Index first_axis = sites.sizes[1] - axes;
    Index step = 1;
    for (Index axis = axes - 1; axis >= 0; step *= window.axes[axis--].out_size) {
      terms_[axis] = scratch.take<Index>(window.axes[axis].taps * count_);
      for_each_pass(window.axes[axis].taps, count_, [&](Index tap) {
        fill_terms(terms_[axis] + tap * count_, sites.select(1, first_axis + axis), window.axes[axis], tap, step);
      });
    }
    if (first_axis == 0) return;
    const TensorView batches = sites.select(1, 0);
    batch_terms_ = scratch.take<Index>(count_);
    for (Index site = 0; site < count_; ++site) batch_terms_[site] = batches.integer(site) * step;
  }

  Destinations at(Index offset) const {
    Destinations destinations{{batch_terms_}, batch_terms_ != nullptr ? 1 : 0};
    for (Index axis = std::ssize(window_.axes) - 1; axis >= 0; offset /= window_.axes[axis--].taps) {
      destinations.terms[destinations.term_count++] = terms_[axis] + offset % window_.axes[axis].taps * count_;
    }
    return destinations;
  }

 private:
  void fill_terms(Index* terms, const TensorView& column, WindowAxis axis, Index tap, Index step) const {
    const Index shift = tap * axis.dilation - axis.padding;
    const bool is_transposed = window_.is_transposed;
    const bool divides = !is_transposed && axis.stride > 1;
    for (Index site = 0; site < count_; ++site) {
      Index place = is_transposed ? column.integer(site) * axis.stride + shift : column.integer(site) - shift;
      if (divides) place = place % axis.stride == 0 ? place / axis.stride : kNowhere;
      terms[site] = place >= 0 && place < axis.out_size ? place * step : kNowhere;
    }
  }

  SparseWindow window_;
  Index count_;
  std::array<Index*, SparseWindow::kMostAxes> terms_{};
  Index* batch_terms_ = nullptr;
};

// A radix sort, over as many digits as the keys have.
const Index* sorted_copy(Scratch& scratch, std::span<const Index> keys) {
  constexpr int kDigitBits = 11;
  constexpr Index kDigits = Index{1} << kDigitBits;
  const Index count = std::ssize(keys);
  auto* sorted = scratch.take<Index>(count);
  auto* spare = scratch.take<Index>(count);
  std::copy(keys.begin(), keys.end(), sorted);
  const int bits = std::bit_width<std::uint64_t>(std::accumulate(keys.begin(), keys.end(), Index{0}, std::bit_or()));
  for (int shift = 0; shift < bits; shift += kDigitBits, std::swap(sorted, spare)) {
    std::array<Index, kDigits> starts{};
    for (Index at = 0; at < count; ++at) ++starts[sorted[at] >> shift & (kDigits - 1)];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), Index{0});
    for (Index at = 0; at < count; ++at) spare[starts[sorted[at] >> shift & (kDigits - 1)]++] = sorted[at];
  }
  return sorted;
}

class PairFinder {
 public:
  explicit PairFinder(const IndicePairsParams& params)
      : params_(params),
        site_count_(params.sites.sizes[0]),
        offset_count_(params.counts.sizes[0]),
        counts_(static_cast<std::int32_t*>(params.counts.data)) {}

  // Lists the pairs between the sites themselves, which the table holds.
  void list_within(const Reach& reach, const CellTable& sites) const {
    const std::span<const WindowAxis> axes = params_.window.axes;
    const bool is_symmetric = std::all_of(axes.begin(), axes.end(), [](WindowAxis axis) { return axis.taps % 2 == 1; });
    for_each_pass(is_symmetric ? offset_count_ / 2 + 1 : offset_count_, site_count_, [&](Index offset) {
      const Destinations destinations = reach.at(offset);
      std::int32_t* to = outputs(offset);
      CellTable::for_each_batch({0, site_count_}, [&](Range some) {
        sites.find(destinations.of(some).data(), to + some.begin, some.size());
      });
      pack(offset);
      // The opposite offset joins the same sites the other way round.
      if (const Index opposite = offset_count_ - 1 - offset; is_symmetric && opposite != offset) {
        std::int32_t* back = outputs(opposite);
        std::fill_n(back, site_count_, -1);
        for (Index pair = 0; pair < counts_[offset]; ++pair) back[to[pair]] = inputs(offset)[pair];
        pack(opposite);
      }
    });
  }

  // Lists the inputs that each offset keeps in the grid. Their output rows are not known yet.
  void list_inputs(const Reach& reach) const {
    for_each_pass(offset_count_, site_count_, [&](Index offset) {
      const Destinations destinations = reach.at(offset);
      std::int32_t* to = outputs(offset);
      CellTable::for_each_batch({0, site_count_}, [&](Range some) {
        const Keys keys = destinations.of(some);
        for (Index at = 0; at < some.size(); ++at) to[some.begin + at] = static_cast<std::int32_t>(keys[at] >> 63);
      });
      pack(offset);
    });
  }

  // Gives the listed pairs their output rows, and writes the sites of those.
  void number_outputs(Scratch& scratch, const Reach& reach) const {
    const Index pair_count = std::accumulate(counts_, counts_ + offset_count_, Index{0});
    if (pair_count > kMostRows) {
      refuse("get_indice_pairs", "indices", "few enough for fewer than 2^31 pairs", std::to_string(pair_count));
    }
    CellTable reached(scratch, pair_count);
    for (Index offset = 0; offset < offset_count_; ++offset) {
      const Destinations destinations = reach.at(offset);
      const std::int32_t* from = inputs(offset);
      std::int32_t* to = outputs(offset);
      CellTable::for_each_batch({0, counts_[offset]}, [&](Range some) {
        const Keys keys = destinations.of(some.size(), [&](Index at) { return from[some.begin + at]; });
        reached.insert(keys.data(), to + some.begin, some.size());
      });
    }
    const Index* sorted = sorted_copy(scratch, reached.keys());
    auto* rows = scratch.take<std::int32_t>(reached.size());
    CellTable::for_each_batch({0, reached.size()}, [&](Range some) {
      Numbers numbers;
      reached.find(sorted + some.begin, numbers.data(), some.size());
      for (Index row = some.begin; row < some.end; ++row) rows[numbers[row - some.begin]] = row;
    });
    for_each_pass(offset_count_, site_count_, [&](Index offset) {
      std::int32_t* to = outputs(offset);
      std::transform(to, to + counts_[offset], to, [rows](std::int32_t number) { return rows[number]; });
    });
    write_sites({sorted, sorted + reached.size()});
  }

  void write_sites(std::span<const Index> keys) const {
    const std::span<const WindowAxis> axes = params_.window.axes;
    auto* sites = static_cast<std::int32_t*>(params_.allocate(std::ssize(keys)).data);
    parallel_ranges(std::ssize(keys), kElementsWorthATask, [&](Range some) {
      for (Index row = some.begin; row < some.end; ++row) {
        std::int32_t* site = sites + row * (1 + std::ssize(axes));
        Index rest = keys[row];
        for (Index axis = std::ssize(axes) - 1; axis >= 0; rest /= axes[axis--].out_size) {
          site[1 + axis] = static_cast<std::int32_t>(rest % axes[axis].out_size);
        }
        site[0] = static_cast<std::int32_t>(rest);
      }
    });
  }

 private:
  std::int32_t* inputs(Index offset) const {
    return static_cast<std::int32_t*>(params_.pairs.data) + 2 * offset * site_count_;
  }
  std::int32_t* outputs(Index offset) const { return inputs(offset) + site_count_; }

  // Turns an output row or -1 for each site into the offset's list of pairs.
  void pack(Index offset) const {
    std::int32_t* from = inputs(offset);
    std::int32_t* to = outputs(offset);
    std::int32_t count = 0;
    for (std::int32_t site = 0; site < site_count_; ++site) {
      const std::int32_t row = to[site];
      from[count] = site;
      to[count] = row;
      count += row >= 0 ? 1 : 0;
    }
    std::fill(from + count, from + site_count_, -1);
    std::fill(to + count, to + site_count_, -1);
    counts_[offset] = count;
  }

  const IndicePairsParams& params_;
  const Index site_count_, offset_count_;
  std::int32_t* const counts_;
};

}  // namespace

void indice_pairs(const IndicePairsParams& params) {
  constexpr const char* kOp = "get_indice_pairs";
  const Index count = params.sites.sizes[0];
  Scratch scratch;
  const Index* keys = checked_keys(scratch, kOp, "indices", params.sites, params.batch_size, params.window);
  CellTable sites(scratch, count, kSlotsPerSite);
  CellTable::for_each_batch({0, count}, [&](Range some) {
    Numbers firsts;
    sites.insert(keys + some.begin, firsts.data(), some.size());
    for (Index site = some.begin; site < some.end; ++site) {
      if (const Index first = firsts[site - some.begin]; first != site) {
        refuse(kOp, "indices", "all different", "row " + std::to_string(first) + " again at " + std::to_string(site));
      }
    }
  });

  const Reach reach(scratch, params.sites, params.window);
  const PairFinder finder(params);
  if (params.is_submanifold) {
    finder.list_within(reach, sites);
    finder.write_sites(sites.keys());
  } else {
    finder.list_inputs(reach);
    finder.number_outputs(scratch, reach);
  }
}

void neighbour_rows(const NeighbourRowsParams& params) {
  constexpr const char* kOp = "get_indice_pairs_subm_lookup";
  const Index listed = params.keys.sizes[0];
  Scratch scratch;
  checked_keys(scratch, kOp, "coords", params.sites, 1, params.window);
  CellTable sites(scratch, listed, kSlotsPerSite);
  std::int32_t* rows = scratch.take<std::int32_t>(1 + listed) + 1;
  rows[CellTable::kAbsent] = -1;
  for (Index at = 0, previous = 0; at < listed; previous = params.keys.integer(at++)) {
    const Index key = params.keys.integer(at);
    const Index row = params.rows.integer(at);
    const auto found = [at](Index value) { return std::to_string(value) + " at index " + std::to_string(at); };
    if (key < previous) refuse(kOp, "sorted_enc", "sorted and not negative", found(key));
    if (row < 0 || row > kMostRows) refuse(kOp, "sorted_row", "in [0, 2^31)", found(row));
    if (at > 0 && key == previous) continue;
    std::int32_t number = 0;
    sites.insert(&key, &number, 1);
    rows[number] = static_cast<std::int32_t>(row);
  }

  const Reach reach(scratch, params.sites, params.window);
  const Index offsets = params.neighbours.sizes[1];
  auto* neighbours = static_cast<std::int32_t*>(params.neighbours.data);
  parallel_ranges(params.sites.sizes[0], kElementsWorthATask / offsets, [&](Range task) {
    CellTable::for_each_batch(task, [&](Range some) {
      for (Index offset = 0; offset < offsets; ++offset) {
        Numbers numbers;
        sites.find(reach.at(offset).of(some).data(), numbers.data(), some.size());
        for (Index at = 0; at < some.size(); ++at) neighbours[(some.begin + at) * offsets + offset] = rows[numbers[at]];
      }
    });
  });
}

}  // namespace tegula::portable

TEGULA_PORTABLE_KERNEL(indice_pairs);
TEGULA_PORTABLE_KERNEL(neighbour_rows);
