"""Which backend runs a kernel."""

__all__: list[str] = []
