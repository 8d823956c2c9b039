"""The `ranvier` command."""
