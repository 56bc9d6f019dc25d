#include "ascend/check/marks.h"

#include "ascend/compute/grid.h"

namespace tegula::ascend {
namespace {

constexpr Mark kUnknownOrigin = 1;

Mark either(Mark one, Mark other) { return one != kDefined ? one : other; }

void mark_all(const View& marks, Mark mark) {
  for_each_run(marks, [&](Range run) { std::memset(pointer_to<Mark>(run.begin), mark, run.size()); });
}

}  // namespace

// One mark for each element of a source, and one for each of its rows and columns.
class Marks::Elements {
 public:
  Elements() = default;
  Elements(Scratch& scratch, const View& marks, Mark never_written)
      : grid_(Grid<Mark>::uninitialised(scratch, marks.rows.size + 1, marks.cols.size + 1)) {
    const Index rows = marks.rows.size;
    const Index cols = marks.cols.size;
    std::memset(grid_.data, kDefined, grid_.rows * grid_.stride);
    if (!is_on_chip(marks.space)) return;
    const Index bytes = size_of(marks.type);
    for_each_block(marks, marks, [&](Index first_row, Index first_col, Index height, Index width) {
      for (Index row = first_row; row < first_row + height; ++row) {
        const auto* element = reinterpret_cast<const Mark*>(marks.at(row, first_col));
        for (Index col = first_col; col < first_col + width; ++col, element += marks.cols.stride) {
          const Mark mark = *std::min_element(element, element + bytes);
          if (mark == kDefined) continue;
          grid_[row][col] = grid_[row][cols] = grid_[rows][col] = mark == kNeverWritten ? never_written : mark;
        }
      }
    });
  }

  Mark at(Index row, Index col) const { return grid_[row][col]; }
  Mark of_row(Index row) const { return grid_[row][grid_.cols - 1]; }
  Mark of_col(Index col) const { return grid_[grid_.rows - 1][col]; }

 private:
  Grid<Mark> grid_;
};

Mark Marks::first_in(std::span<const Mark> marks) {
  // This loop becomes vector code, and the search would not.
  Mark common = kDefined;
  for (const Mark mark : marks) common &= mark;
  return common == kDefined ? kDefined
                            : *std::find_if(marks.begin(), marks.end(), [](Mark m) { return m != kDefined; });
}

Mark Marks::first_in(const View& marks) {
  Mark first = kDefined;
  if (!is_on_chip(marks.space) || marks.is_empty()) return first;
  for_each_run(marks, [&](Range run) {
    if (first == kDefined) first = first_in({pointer_to<Mark>(run.begin), static_cast<std::size_t>(run.size())});
  });
  return first;
}

Mark Marks::mark_for(const Origin& origin) {
  const auto found = std::find(origins_.begin() + 2, origins_.end(), origin);
  if (found != origins_.end()) return found - origins_.begin();
  if (origins_.size() == kDefined) return kUnknownOrigin;
  origins_.push_back(origin);
  return origins_.size() - 1;
}

Mark Marks::combine(const Step& step, const Step& values, std::span<const Elements> from, Index row, Index col) {
  Mark mark = kDefined;
  switch (step.kind) {
    case Step::Kind::reduce:
    case Step::Kind::search: return from[0].of_row(row);
    case Step::Kind::multiply:
      return either(either(from[0].of_row(row), from[1].of_col(col)),
                    from.size() > 2 ? from[2].at(row, col) : kDefined);
    case Step::Kind::compare: {
      unsigned bits = 0;
      for (Index place = 8 * col; place < std::min(8 * col + 8, step.from[0].cols.size); ++place) {
        const Mark own = either(from[0].at(row, place), from[1].at(row, place));
        bits |= unsigned{own != kDefined} << place % 8;
        mark = either(mark, own);
      }
      if (mark == kDefined) return mark;
      return mark_for({origins_[mark].site, origins_[mark].is_scratch, static_cast<std::uint8_t>(bits)});
    }
    case Step::Kind::select:
      mark = from[2].at(row, col / 8);
      if (mark != kDefined && (origins_[mark].bits >> col % 8 & 1) != 0) return mark;
      return from[(std::to_integer<int>(*values.from[2].at(row, col / 8)) >> col % 8 & 1) != 0 ? 0 : 1].at(row, col);
    case Step::Kind::gather: {
      std::int64_t place = 0;
      std::memcpy(&place, values.from[1].at(row, col), size_of(step.from[1].type));
      place -= step.parameter;
      return either(from[1].at(row, col),
                    place >= 0 && place < step.from[0].cols.size ? from[0].at(0, place) : kDefined);
    }
    default:
      for (const Elements& source : from) mark = either(mark, source.at(row, col));
      return mark;
  }
}

Mark Marks::follow(const Step& marks, const Step& values, SiteId site) {
  if (marks.kind == Step::Kind::clobber) {
    mark_all(marks.to, mark_for({site, true}));
    return kDefined;
  }
  Mark first = kDefined;
  for (const View& source : marks.sources()) first = first == kDefined ? first_in(source) : first;
  if (!is_on_chip(marks.to.space)) return first;
  if (first == kDefined) {
    mark_all(marks.to, kDefined);
    return kDefined;
  }

  Scratch scratch;
  std::array<Elements, 3> from;
  for (int each = 0; each < marks.source_count; ++each) from[each] = {scratch, marks.from[each], mark_for({site})};
  // An element's bytes all get its mark.
  const auto results = Grid<std::uint64_t>::uninitialised(scratch, marks.to.rows.size, marks.to.cols.size);
  fill(results, [&](Index row, Index col) {
    return 0x0101010101010101U * combine(marks, values, std::span(from).first(marks.source_count), row, col);
  });
  write(marks.to, results);
  return kDefined;
}

}  // namespace tegula::ascend
