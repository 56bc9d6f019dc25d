tegula_add_op(OPERATORS pto_scan_ul1
  ASCEND pto_scan_ul1)
