tegula_add_op(OPERATORS apply_rotary)
