"""The three products (push, pull and per-synapse), and the one JAX primitive that carries them."""
