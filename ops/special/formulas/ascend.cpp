#include "special/formulas/ascend.h"

#include "npu/launch.h"

#ifdef __CCE_AICORE__
#include "npu/io.h"
#include "special/formulas/ascend_value.h"
#include "special/formulas/formulas.h"

namespace tegula::npu {

using formulas::Value;

AICORE inline Value evaluate(Formula formula, const Value& x, const Value& y) {
  switch (formula) {
#define TEGULA_ONE(name) \
  case Formula::name: return formulas::name(x);
#define TEGULA_TWO(name, argument) \
  case Formula::name: return formulas::name(x, y);
    TEGULA_FORMULAS(TEGULA_ONE, TEGULA_TWO)
  }
  return x;
}

AICORE inline void apply_formula(const Evaluation& arguments) {
  Io io;
  formulas::Pool pool;
  const Value x(pool), y(pool);
  const Pieces pieces = arguments.pieces();
  for (Index task = first_task(); task < arguments.tasks(); task += task_step()) {
    const Index item = task / pieces.count();
    const Piece piece = pieces[task % pieces.count()];
    pool.lanes = piece.cols;
    formulas::Lanes first = x.line(), second = y.line();
    io.load(first, arguments.x[item][piece]);
    if (arguments.y) io.load(second, arguments.y[item][piece]);
    if (arguments.y_by_row) {
      const Value one(pool);
      formulas::Lanes number = one.line();
      io.load(number, arguments.y_by_row[item][{piece.row, 0, 1, 1}]);
      spread(second, number);
    }
    io.store(arguments.out[item][piece], evaluate(arguments.formula, x, y).line());
  }
}

}  // namespace tegula::npu
#endif

TEGULA_ASCEND_KERNEL(vector, apply_formula, Evaluation);
