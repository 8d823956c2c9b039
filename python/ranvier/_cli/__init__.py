"""The `ranvier` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence

import ranvier
from ranvier._runtime.errors import UsageError


def main(argv: Sequence[str] | None = None) -> int:
    from ranvier._cli import benchmark_performance, demo, doctor, inspect, run

    commands = {
        "run": run,
        "demo": demo,
        "inspect": inspect,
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
    try:
        return commands[args.command].run(args)
    except UsageError as error:
        print(f"ranvier {args.command}: {error}", file=sys.stderr)
        return 2
