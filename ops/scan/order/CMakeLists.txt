tegula_add_op(OPERATORS cumprod cummax logcumsumexp kthvalue mode)
