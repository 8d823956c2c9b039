"""C++ and CUDA source, compiled and loaded by the engine."""
