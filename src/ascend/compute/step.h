#pragma once

#include <initializer_list>
#include <span>

#include "ascend/compute/view.h"

namespace tegula::ascend {

// One piece of work for a pipe. An instruction becomes one or a few of these.
struct Step {
  enum class Kind : std::uint8_t {
    map,       // to = op(from...), with every view of one shape; it also copies and converts
    compare,   // to holds a bit for each element of op(from[0], from[1])
    select,    // to = from[2]'s bit ? from[0] : from[1]
    reduce,    // to [rows, 1] = op over each row of from[0]
    search,    // to [rows, 1] = where each row of from[0] has its first max or min
    gather,    // to = from[0] [1, n] at the indices in from[1], less `parameter`
    count,     // to [1, n] = from[0] + column * parameter
    triangle,  // to = op(column - row, parameter)
    multiply,  // to = from[0] * from[1], plus from[2]
    clobber,   // to is scratch space, whose contents are lost
  };

  Step() = default;
  Step(Kind kind, Op op, const View& to, std::initializer_list<View> inputs)
      : kind(kind), op(op), source_count(inputs.size()), to(to) {
    std::copy(inputs.begin(), inputs.end(), from.begin());
  }

  static Step copy(const View& to, const View& from) { return {Kind::map, Op::copy, to, {from}}; }

  std::span<View> sources() { return std::span(from).first(source_count); }
  std::span<const View> sources() const { return std::span(from).first(source_count); }

  Kind kind = Kind::map;
  Op op = Op::copy;
  Rounding rounding = Rounding::none;
  bool saturates = false;
  bool is_atomic = false;     // it adds to its destination
  Phase phase = Phase::none;  // of the unit flag
  Pad padding = Pad::none;    // what it writes, if that is only padding
  int source_count = 0;
  Index parameter = 0;
  View to;
  std::array<View, 3> from;
};

// Every address must be a pointer, and every byte within bounds.
void compute(const Step& step);

}  // namespace tegula::ascend
