"""Importing this refuses a torch that lacks the stable ABI which the libraries use."""

import re

import torch

if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < (2, 10):
    raise ImportError(f"tegula needs torch 2.10 or newer, found {torch.__version__}; run `pip install --upgrade torch`")
