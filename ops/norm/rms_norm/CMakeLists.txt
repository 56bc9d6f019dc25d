tegula_add_op(OPERATORS rms_norm rms_norm_gated
  ASCEND rms_norm rms_norm_gated)
