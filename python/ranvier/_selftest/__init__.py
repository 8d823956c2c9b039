"""Checks of an installation against independent references, for `ranvier doctor --check`."""
