tegula_add_op(OPERATORS swiglu)
