tegula_add_op(OPERATORS new_op ASCEND new_op)
