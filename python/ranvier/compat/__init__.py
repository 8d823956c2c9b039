"""Other libraries' names, as thin forwards."""

__all__: list[str] = []
