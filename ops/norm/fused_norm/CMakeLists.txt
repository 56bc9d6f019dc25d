tegula_add_op(OPERATORS add_rms_norm layer_norm rms_norm_quant layer_norm_quant
  ASCEND add_rms_norm layer_norm rms_norm_quant layer_norm_quant
  DEPENDS rms_norm)
