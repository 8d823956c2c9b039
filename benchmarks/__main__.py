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
}


def _setting(device: Any) -> dict[str, Any]:
    processor = platform.processor()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        names = [line for line in cpuinfo.read_text().splitlines() if line.startswith("model name")]
        processor = names[0].partition(": ")[2] if names else processor
    versions = {name: importlib.metadata.version(name) for name in ("jax", "brainevent")}
    return {
        "processor": processor,
        "cores": os.cpu_count(),
        "device": device.device_kind,
        **versions,
    }


def _line(record: dict[str, Any]) -> str:
    start = f"| {record['row']} | {record['name']} | {record['ranvier']:,.4g} {record['unit']}"
    if "at_most" in record:  # A figure with no peer, and perhaps no bar.
        if (bar := record["at_most"]) is None:
            return f"{start} | | | |"
        return f"{start} | | | at most {bar:g}{'' if record['ranvier'] <= bar else ', missed'} |"
    if "xla" in record:  # The peer is a plain copy of as many bytes.
        share, bar = record["peer"] / record["ranvier"], record["bar"]
        peers = f"{record['peer']:.3g} ms (a copy); XLA {record['xla']:.3g} ms"
        verdict = f"{bar:.0%}{'' if share >= bar else ', missed'}" if bar else ""
        return f"{start} | {peers} | {share:.0%} | {verdict} |"
    if record["peer"] is None:
        return f"{start} | cannot run | | {record['bar']:g}x |"
    ratio = record["peer"] / record["ranvier"]
    peer = f"{record['peer']:,.5g} {record['unit']}"
    if configuration := record.get("peer_configuration"):
        peer += f" ({configuration})"
    missed = "" if ratio >= record["bar"] else ", missed"
    return f"{start} | {peer} | {ratio:.1f}x | {record['bar']:g}x{missed} |"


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
        parser.error("the peer is missing: pip install brainevent numba")

    import jax

    jax.config.update("jax_platforms", "cuda,cpu" if args.platform == "gpu" else "cpu")
    jax.config.update("jax_explicit_x64_dtypes", "allow")  # The peer's TCSR needs it.
    report: dict[str, Any] = {"setting": _setting(jax.devices()[0]), "records": []}
    print(", ".join(f"{name}: {value}" for name, value in report["setting"].items()), end="\n\n")
    print("| Row | Work | Ranvier | Peer | Ratio | Bar |\n|---|---|---|---|---|---|", flush=True)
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
