"""Show the versions, compilers, GPUs and cache that Ranvier finds."""

import argparse

import ranvier


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    ranvier.print_diagnostics()
    return 0
