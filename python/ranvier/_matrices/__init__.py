"""Arrays of events, and the stored and generated matrices that they go through."""
