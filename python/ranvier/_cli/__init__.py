"""The `ranvier` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
from collections.abc import Sequence

import ranvier


def main(argv: Sequence[str] | None = None) -> int:
    from ranvier._cli import benchmark_performance, demo, doctor, run

    commands = {
        "run": run,
        "demo": demo,
        "doctor": doctor,
        "benchmark-performance": benchmark_performance,
    }
    parser = argparse.ArgumentParser(prog="ranvier", description=ranvier.__doc__)
    parser.add_argument("--version", action="version", version=ranvier.__version__)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, module in commands.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 0
    return commands[args.command].run(args)
