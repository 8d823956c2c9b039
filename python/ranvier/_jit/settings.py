"""Which compiler builds users' kernels, and for which GPUs."""

__all__: list[str] = []
