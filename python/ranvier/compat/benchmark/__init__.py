"""brainevent's classes for timing a kernel's backends."""
