"""Users' kernels as JAX operations."""

__all__: list[str] = []
