"""The entry point of Tegula's Triton back end. Every `import triton` loads it, so it imports nothing of Tegula's."""

# Triton imports this package's modules as it loads, and would find them half made if they had come first.
import triton  # noqa: F401
