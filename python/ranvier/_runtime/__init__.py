"""What every other part stands on: errors, settings, the native library and JAX primitives."""
