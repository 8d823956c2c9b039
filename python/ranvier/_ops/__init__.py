"""The one JAX primitive under every product, and the plain-array calls that bind it."""
