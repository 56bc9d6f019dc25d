tegula_add_op(OPERATORS pto_csr_gather
  ASCEND pto_csr_gather)
