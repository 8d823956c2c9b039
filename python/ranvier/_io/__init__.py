"""Users' files: connectomes to read, and checkpoints to save and load."""
