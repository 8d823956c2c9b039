"""Matrices whose synapses are kept in arrays."""
