tegula_add_op(OPERATORS accelerate DEPENDS attend causal_conv1d delta_rule linear rms_norm rotary swiglu)
