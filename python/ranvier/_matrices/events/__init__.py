"""Spikes, wrapped so that `@` follows them."""
