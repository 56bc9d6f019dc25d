tegula_add_op(OPERATORS pto_abs
  ASCEND pto_abs)
