"""Models of neurons and networks."""
