tegula_add_op(OPERATORS accelerate DEPENDS causal_conv1d delta_rule linear rms_norm swiglu)
