"""Row R: `read_connectivity` on an edge list the size of a fly's brain, against pyarrow alone.

`python -m benchmarks.rows.reading FILE` reads one file, and prints the peak memory in bytes.
"""

import io
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.sparse

import ranvier

RUNS = 5
EDGES = 15_000_000
NEURONS = 139_255


def write_edges(path: Path) -> None:
    """FlyWire's columns and 18-digit ids. The rows are in no order, which is the slow case."""
    random = np.random.default_rng(0)
    ids = 720575940600000000 + random.choice(60_000_000, NEURONS, replace=False)
    regions = pa.array([f"{area}_{side}" for area in ("AL", "LH", "ME", "SMP") for side in "LR"])
    transmitters = pa.array(["ACH", "GABA", "GLUT", "DA", "SER", "OCT"])
    columns = {
        "pre_root_id": ids[random.integers(NEURONS, size=EDGES)],
        "post_root_id": ids[random.integers(NEURONS, size=EDGES)],
        "neuropil": regions.take(random.integers(len(regions), size=EDGES)),
        "syn_count": random.geometric(0.3, EDGES),
        "nt_type": transmitters.take(random.integers(len(transmitters), size=EDGES)),
    }
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def check(path: Path) -> None:
    """Every name and weight, against pyarrow and SciPy alone."""
    matrix, names = ranvier.read_connectivity(path)
    table = pyarrow.csv.read_csv(path)
    pre, post, weights = (table[i].to_numpy() for i in (0, 1, 3))
    ids = np.union1d(pre, post)
    ends = np.searchsorted(ids, pre), np.searchsorted(ids, post)
    reference = scipy.sparse.csr_array((weights, ends), shape=(len(ids), len(ids)))
    np.testing.assert_array_equal(np.array(names, np.int64), ids)
    np.testing.assert_equal((matrix.to_scipy() != reference).nnz, 0)


def _seconds(work: Callable[[Any], Any], file: Any) -> float:
    start = time.perf_counter()
    work(file)
    return time.perf_counter() - start


def times(path: Path, runs: int = RUNS) -> list[tuple[float, float]]:
    """Ours and pyarrow's, interleaved."""
    readers = ranvier.read_connectivity, pyarrow.csv.read_csv
    return [(_seconds(readers[0], path), _seconds(readers[1], path)) for _ in range(runs)]


def raster_seconds() -> float:
    """To draw 10 million spikes and save them as a PNG."""
    from matplotlib.figure import Figure

    random = np.random.default_rng(0)
    spikes = random.integers(10_000, size=10**7), random.integers(400_000, size=10**7)

    def draw(file: Any) -> None:
        axes: Any = ranvier.plot.raster(spikes, dt=0.1, ax=Figure().subplots())
        axes.figure.savefig(file)
        np.testing.assert_equal(axes.images[0].get_array().sum(), len(spikes[0]))

    return statistics.median(_seconds(draw, io.BytesIO()) for _ in range(RUNS))


def measure() -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        write_edges(path := Path(folder, "edges.csv"))
        check(path)
        ours, theirs = map(statistics.median, zip(*times(path), strict=True))
        peak = int(subprocess.check_output([sys.executable, "-m", __name__, path])) / 1e6
    return [
        {"name": "Reading 15 million edges", "unit": "s", "ranvier": ours, "at_most": None},
        {"name": "pyarrow's read_csv alone", "unit": "s", "ranvier": theirs, "at_most": None},
        {"name": "Ours over pyarrow's", "unit": "x", "ranvier": ours / theirs, "at_most": 3},
        {"name": "Peak memory of the process", "unit": "MB", "ranvier": peak, "at_most": 2000},
        {"name": "A large raster", "unit": "s", "ranvier": raster_seconds(), "at_most": None},
    ]


if __name__ == "__main__":
    ranvier.read_connectivity(sys.argv[1])
    # getrusage would include the peak of the parent process.
    print(1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]))
