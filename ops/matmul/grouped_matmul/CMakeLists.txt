tegula_add_op(OPERATORS grouped_matmul
  ASCEND_A2A3 grouped_matmul
  ASCEND_GEMM)
