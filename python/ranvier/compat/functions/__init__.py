"""The operators as functions of raw arrays."""
