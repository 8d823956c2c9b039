"""Users' kernels as JAX operations."""
