tegula_add_op(OPERATORS swiglu pto_swiglu geglu silu gelu
  ASCEND swiglu pto_swiglu geglu silu gelu)
