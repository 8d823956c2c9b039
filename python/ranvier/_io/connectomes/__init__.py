"""The readers of connectomes. pyarrow and SciPy parse; these decide what the cells mean."""
