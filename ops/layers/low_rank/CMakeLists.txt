tegula_add_op(OPERATORS accelerate DEPENDS linear)
