tegula_add_op(OPERATORS moe_topk moe_sort moe_expand moe_combine fused_moe)
