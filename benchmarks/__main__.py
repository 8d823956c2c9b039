"""Runs benchmark rows beside the newest brainevent: `python -m benchmarks --rows A,B1`."""

import argparse
import importlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Each row's modules in benchmarks/rows. A module has `measure`, and perhaps `measure_gpu` and
# `measure_small`.
ROWS = {
    "A": ["coba"],
    "B1": ["stored"],
    "B2": ["reverse"],
    "B3": ["generated"],
    "B4": ["dense"],
    "B5": ["plasticity"],
    "B6": ["gradient"],
    "C": ["build", "numba_call", "populations"],
    "D": ["fused", "brian", "small"],
    "E": ["recurrent"],
    "F": ["layout"],
    "P": ["rules", "vogels"],
    "Q": ["quiet", "brunel", "microcircuit", "large"],
    "R": ["reading"],
    "S": ["sharded"],
    "T": ["training"],
    "TW": ["training_sweep"],
    "U": ["scripts", "models"],
    "W": ["sweep"],
}
OPTIONAL = ("numba", "pyarrow")


def _setting(device: Any) -> dict[str, Any]:
    processor = platform.processor()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        names = [line for line in cpuinfo.read_text().splitlines() if line.startswith("model name")]
        processor = names[0].partition(": ")[2] if names else processor
    present = filter(importlib.util.find_spec, ("jax", "brainevent"))
    versions = {name: importlib.metadata.version(name) for name in present}
    return {
        "processor": processor,
        "cores": os.cpu_count(),
        "device": device.device_kind,
        **versions,
    }


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,.12g}"


def _line(record: dict[str, Any]) -> str:
    """Row, work, Ranvier, floor, peer, ratio, bar and goal."""
    ours, theirs, unit = record["ranvier"], record.get("peer"), record["unit"]
    peer = ratio = bar = goal = ""
    if (most := record.get("at_most")) is not None:
        bar = f"at most {most:g}{'' if ours <= most else ', missed'}"
    elif theirs is not None:
        is_share = "xla" in record  # The peer is a plain copy of as many bytes.
        shown = "{:.0%}".format if is_share else lambda x: f"{_rounded(x, 3)}x"
        how = f"a copy; XLA {record['xla']:.3g}" if is_share else record.get("peer_configuration")
        peer, ratio = (
            f"{_rounded(theirs, 5)} {unit}{f' ({how})' if how else ''}",
            shown(theirs / ours),
        )
        bar, goal = (
            f"{shown(target)}{'' if theirs / ours >= target else ', missed'}" if target else ""
            for target in (record["bar"], record.get("goal"))
        )
    floor = _rounded(record["floor"], 4) if record.get("floor") else ""
    cells = (
        record["row"],
        record["name"],
        f"{_rounded(ours, 5)} {unit}",
        floor,
        peer,
        ratio,
        bar,
        goal,
    )
    return f"| {' | '.join(cells)} |"


def _records(module_name: str, args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Raises `Skipped` if there is none."""
    from benchmarks.harness import Skipped

    try:
        module = importlib.import_module(f"benchmarks.rows.{module_name}")
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL:
            raise
        raise Skipped(f"{error.name} is missing: pip install {error.name}") from None
    measure = getattr(module, "measure_gpu" if args.platform == "gpu" else "measure", None)
    if measure is None:
        raise Skipped("it runs on a CPU only")
    records = iter(getattr(module, "measure_small", measure)() if args.small else measure())
    if (first := next(records, None)) is None:
        raise Skipped("it gave no record")
    yield first
    yield from records


def _run(chosen: list[tuple[str, str]], args: argparse.Namespace, device: Any) -> int:
    """A row that fails does not stop the others. The file is complete after each line."""
    from benchmarks.harness import Skipped

    report: dict[str, Any] = {
        "setting": _setting(device),
        "records": [],
        "skipped": [],
        "failed": [],
    }
    print(", ".join(f"{name}: {value}" for name, value in report["setting"].items()), end="\n\n")
    print(
        "| Row | Work | Ranvier | Floor | Peer | Ratio | Bar | Goal |", "|---" * 8 + "|", sep="\n"
    )

    def add(kind: str, entry: dict[str, Any], line: str) -> None:
        report[kind].append(entry)
        args.json.write_text(json.dumps(report, indent=2) + "\n")
        print(line, flush=True)

    args.json.parent.mkdir(parents=True, exist_ok=True)
    for row, name in chosen:
        try:
            for record in _records(name, args):
                add("records", {"row": row, **record}, _line({"row": row, **record}))
        except Exception as error:
            kind = "skipped" if isinstance(error, Skipped) else "failed"
            if kind == "failed":
                traceback.print_exc()
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            line = f"| {row} | {name} | {kind}: {reason} |" + " |" * 5
            add(kind, {"row": row, "name": name, "reason": reason}, line)
    return int(bool(report["failed"]))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--rows", default=",".join(ROWS), help="rows or their modules, with commas; all by default"
    )
    parser.add_argument("--platform", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--small", action="store_true", help="smaller microcircuit and row T")
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"), metavar="FILE")
    parser.add_argument("--list", action="store_true", help="print the rows' names and stop")
    args = parser.parse_args()
    if args.list:
        print("\n".join(ROWS))
        return 0
    modules = [(row, name) for row, names in ROWS.items() for name in names]
    chosen = []
    for word in args.rows.split(","):
        if not (matches := [pair for pair in modules if word.upper() in map(str.upper, pair)]):
            parser.error(f"there is no row {word!r}; choose among {', '.join(ROWS)}")
        chosen += matches
    if importlib.util.find_spec("brainevent") is None:
        print("brainevent is missing, so ratios are to plain JAX, and have no bars.")

    import jax

    from ranvier import CUDANotInstalledError
    from ranvier._runtime import cuda

    jax.config.update("jax_platforms", "cuda,cpu" if args.platform == "gpu" else "cpu")
    jax.config.update("jax_explicit_x64_dtypes", "allow")  # The peer's TCSR needs it.
    try:
        device = cuda.usable_gpu() if args.platform == "gpu" else jax.devices()[0]
    except CUDANotInstalledError as error:
        sys.exit(f"No GPU can be measured. {error}")
    return _run(chosen, args, device)


if __name__ == "__main__":
    sys.exit(main())
