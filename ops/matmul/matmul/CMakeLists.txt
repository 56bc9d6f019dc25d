tegula_add_op(OPERATORS matmul pto_simple_matmul pto_batch_matrix_square
  ASCEND matmul pto_simple_matmul pto_batch_matrix_square
  ASCEND_GEMM)
