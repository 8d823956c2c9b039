"""C++ and CUDA source, compiled and loaded by the engine."""

__all__: list[str] = []
