"""Generated connectivity: matrices that are drawn from a seed as they are read."""
