"""Installs Ranvier as users do, and runs it outside the checkout.

    check_install.py OLDEST_PYTHON NEWEST_PYTHON

One wheel, built from the sdist, must serve both interpreters' JAX; and the committed state must
install from a git URL. Under the newest interpreter, each install runs the four tutorials.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TUTORIALS = ("simulate", "train", "speed-up", "custom-kernels")

SCRIPT = """
import numpy as np, brainevent, importlib.metadata
assert importlib.metadata.version("brainevent") and brainevent.CSR.__module__ == "ranvier"
source = '''#include "brainevent/common.h"
void twice(const BE::Tensor x, BE::Tensor y) { *y.data_ptr<float>() = 2 * *x.data_ptr<float>(); }'''
x = np.full(1, 21, np.float32)
assert brainevent.load_cpp_inline("installed", source, ["twice"]).twice(x, outs=x) == 42
"""


def run(*command: str | Path, cwd: Path, **variables: str) -> str:
    environment = {**os.environ, "PYTHONPATH": "", **variables}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def check(python: str, source: str | Path, tutorials: tuple[str, ...] = ()) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        site = folder / "site"
        run(python, "-m", "pip", "install", "--no-deps", "--target", site, source, cwd=folder)
        variables = {"PYTHONPATH": str(site), "RANVIER_CACHE_DIR": str(folder / "cache")}
        report = run(site / "bin/ranvier", "demo", "coba", "--json", cwd=folder, **variables)
        rate = json.loads(report)["rate_hz"]
        if not 19 <= rate <= 24:
            sys.exit(f"From {source}, the demo fires at {rate} Hz.")
        run(site / "bin/ranvier", "doctor", "--check", cwd=folder, **variables)
        (folder / "script.py").write_text(SCRIPT)
        run(site / "bin/ranvier", "run", "script.py", cwd=folder, **variables)
        for page in tutorials:
            text = (ROOT / f"docs/{page}.md").read_text()
            (folder / "page.py").write_text("".join(re.findall(r"(?s)```python\n(.*?)```", text)))
            command = [str(site / "bin/ranvier"), "run"] if page == "speed-up" else [python]
            run(*command, "page.py", cwd=folder, MPLBACKEND="agg", **variables)
            if not (folder / f"{page}.png").exists():
                sys.exit(f"From {source}, the tutorial {page} drew no picture.")
        print(f"{source} works under {python}")


def main(oldest: str, newest: str) -> None:
    with tempfile.TemporaryDirectory() as dist:
        run(oldest, "-m", "build", "--outdir", dist, cwd=ROOT)
        (wheel,) = Path(dist).glob("*.whl")
        check(oldest, wheel)
        check(newest, wheel, TUTORIALS)
    check(newest, f"git+{ROOT.as_uri()}", TUTORIALS)


if __name__ == "__main__":
    main(*sys.argv[1:])
