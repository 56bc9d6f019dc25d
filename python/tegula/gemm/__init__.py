"""The GEMM manifest and its tuner. Private: `tegula gemm` and the tuning file are the interface."""
