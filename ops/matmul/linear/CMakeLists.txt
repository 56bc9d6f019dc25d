tegula_add_op(OPERATORS linear pack_weight)
