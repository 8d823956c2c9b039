"""Kernels in Numba, CuPy, Taichi, Warp, Pallas and plain CUDA source."""
