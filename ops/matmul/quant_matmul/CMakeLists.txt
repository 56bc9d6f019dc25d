tegula_add_op(OPERATORS quant_matmul dynamic_quant dequant_swiglu_quant
  ASCEND dynamic_quant
  ASCEND_A2A3 quant_matmul
  ASCEND_GEMM DEPENDS rms_norm)
