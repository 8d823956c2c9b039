"""The checkpoint format, which docs/checkpoints.md defines. Every version opens for ever."""
