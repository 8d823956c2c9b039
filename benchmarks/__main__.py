"""Runs benchmark rows beside the newest brainevent: `python -m benchmarks --rows A,B1`."""

import argparse
import importlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

# Each row's modules in benchmarks/rows. A module has `measure`, and perhaps `measure_gpu`.
ROWS = {
    "A": ["coba"],
    "B1": ["stored"],
    "B2": ["reverse"],
    "B3": ["generated"],
    "B4": ["dense"],
    "B5": ["plasticity"],
    "B6": ["gradient"],
    "C": ["build", "numba_call"],
    "D": ["fused", "brian", "microcircuit"],
    "E": ["recurrent"],
    "F": ["layout"],
    "R": ["reading"],
    "S": ["sharded"],
    "W": ["sweep"],
}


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


def _line(record: dict[str, Any]) -> str:
    """Row, work, Ranvier, floor, peer, ratio, bar and goal."""
    ours, theirs, unit = record["ranvier"], record.get("peer"), record["unit"]
    peer = ratio = bar = goal = ""
    if (most := record.get("at_most")) is not None:
        bar = f"at most {most:g}{'' if ours <= most else ', missed'}"
    elif theirs is not None:
        is_share = "xla" in record  # The peer is a plain copy of as many bytes.
        shown = "{:.0%}".format if is_share else "{:.3g}x".format
        how = f"a copy; XLA {record['xla']:.3g}" if is_share else record.get("peer_configuration")
        peer, ratio = f"{theirs:,.5g} {unit}{f' ({how})' if how else ''}", shown(theirs / ours)
        bar, goal = (
            f"{shown(target)}{'' if theirs / ours >= target else ', missed'}" if target else ""
            for target in (record["bar"], record.get("goal"))
        )
    floor = f"{record['floor']:,.4g}" if record.get("floor") else ""
    cells = record["row"], record["name"], f"{ours:,.5g} {unit}", floor, peer, ratio, bar, goal
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rows", default=",".join(ROWS), help="comma-separated; all by default")
    parser.add_argument("--platform", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--json", type=Path, default=Path("build/bench.json"), metavar="FILE")
    parser.add_argument("--list", action="store_true", help="print the rows' names and stop")
    args = parser.parse_args()
    if args.list:
        print("\n".join(ROWS))
        return 0
    rows = args.rows.upper().split(",")
    if unknown := [row for row in rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose among {', '.join(ROWS)}")
    if importlib.util.find_spec("brainevent") is None:
        print("The peer is missing, so most rows have no ratio: pip install brainevent numba")

    import jax

    jax.config.update("jax_platforms", "cuda,cpu" if args.platform == "gpu" else "cpu")
    jax.config.update("jax_explicit_x64_dtypes", "allow")  # The peer's TCSR needs it.
    report: dict[str, Any] = {"setting": _setting(jax.devices()[0]), "records": []}
    print(", ".join(f"{name}: {value}" for name, value in report["setting"].items()), end="\n\n")
    print(
        "| Row | Work | Ranvier | Floor | Peer | Ratio | Bar | Goal |", "|---" * 8 + "|", sep="\n"
    )
    args.json.parent.mkdir(parents=True, exist_ok=True)
    for row in rows:
        for name in ROWS[row]:
            module = importlib.import_module(f"benchmarks.rows.{name}")
            measure = getattr(module, "measure_gpu" if args.platform == "gpu" else "measure", list)
            for record in measure():
                report["records"].append({"row": row, **record})
                print(_line(report["records"][-1]), flush=True)
            args.json.write_text(json.dumps(report, indent=2) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
