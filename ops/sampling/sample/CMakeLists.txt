tegula_add_op(OPERATORS sample)
