"""`ranvier demo` on several devices, and on real processes that meet on loopback."""

import contextlib
import io
import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from sharding_support import on_four_devices

import ranvier as rv
from ranvier import _cli

COBA = ["coba", "--scale", "0.1"]
HEARTBEAT = 10
SECONDS_TO_END = HEARTBEAT + 10  # The manual's promise.


def demo(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert _cli.main(["demo", *map(str, arguments), "--json"]) == 0
    return json.loads(out.getvalue())


def activity(report):
    assert report["spikes"] > 0
    return [report[key] for key in ("steps", "synapses", "spikes", "population_rates_hz")]


@contextlib.contextmanager
def two_processes(*arguments, **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "ranvier", "demo", *map(str, arguments), "--json"]
    command += ["--coordinator-address", address, "--coordinator-bind-address", address]
    command += ["--heartbeat-timeout", str(HEARTBEAT), "--num-processes", "2", "--process-id"]
    kept = {k: v for k, v in os.environ.items() if "_proxy" not in k.lower()}
    options = {"env": kept | {"JAX_PLATFORMS": "cpu"} | environment, "text": True}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    processes = [subprocess.Popen([*command, str(k)], **options) for k in range(2)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.mark.slow
@on_four_devices
def test_two_processes_match_one_and_share_a_kernel_cache(tmp_path):
    saving = ["--ms", 30, "--checkpoint", tmp_path / "run"]
    cache = tmp_path / "cache"
    with two_processes(*COBA, *saving, "--devices", 2, RANVIER_CACHE_DIR=str(cache)) as processes:
        (first, errors), (second, _) = (process.communicate(timeout=300) for process in processes)
    assert [process.returncode for process in processes] == [0, 0], errors
    report = json.loads(first)
    assert (report["devices"], report["processes"], report["fused"], second) == (4, 2, True, "")
    assert len(list(cache.rglob("*.so"))) == 1
    assert activity(report) == activity(demo(*COBA, "--ms", 30))
    resumed = demo(*COBA, *saving, "--ms", 60, "--resume", "--devices", 3)
    assert activity(resumed) == activity(demo(*COBA, "--ms", 60))


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "cause"), [(1, "SIGKILL"), (0, "SIGKILL"), (1, "SIGSTOP")])
@on_four_devices
def test_a_lost_process_ends_the_other_and_leaves_a_whole_checkpoint(victim, cause, tmp_path):
    with two_processes(*COBA, "--ms", 1e6, "--every", 1, "--checkpoint", tmp_path) as processes:
        deadline = time.monotonic() + 300
        while not (tmp_path / "manifest.npz").exists():
            assert time.monotonic() < deadline and all(p.poll() is None for p in processes)
            time.sleep(0.05)
        time.sleep(0.3)  # Most of the run's time now goes into writing checkpoints.
        processes[victim].send_signal(getattr(signal, cause))
        report, errors = processes[1 - victim].communicate(timeout=SECONDS_TO_END)
        assert processes[1 - victim].returncode != 0 and errors and not report, errors
    ms = rv.sharding.load(tmp_path, 1)["steps"] // 10 + 20
    resumed = demo(*COBA, "--ms", ms, "--resume", "--checkpoint", tmp_path, "--devices", 3)
    assert activity(resumed) == activity(demo(*COBA, "--ms", ms))
    assert len({path.name.split("-")[1] for path in tmp_path.glob("*part-*")}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("network", "scale"), [("brunel", 0.1), ("microcircuit", 0.02)])
@on_four_devices
def test_networks_with_delays_and_noise_give_the_same_raster(network, scale, tmp_path):
    pytest.importorskip("matplotlib")
    common = [network, "--scale", scale, "--warmup", 3, "--ms", 30, "--plot"]
    whole, cut = tmp_path / "whole.png", tmp_path / "cut.png"
    assert activity(demo(*common, cut, "--devices", 3)) == activity(demo(*common, whole))
    assert whole.read_bytes() == cut.read_bytes()


@pytest.mark.slow
@on_four_devices
def test_a_connectome_responds_alike_on_several_devices(tmp_path):
    pytest.importorskip("pyarrow")
    edges, saving = tmp_path / "edges.csv", ["--checkpoint", tmp_path / "run"]
    edges.write_text("a,b,2\nb,c,3\nb,d,1\na,d,-1\nc,e,1\ne,a,1\n")
    common = ["connectome", edges, "--stimulate", "a", "--ms"]
    want = demo(*common, 60)["responders"]
    demo(*common, 25.3, *saving, "--devices", 4)
    assert want and demo(*common, 60, *saving, "--resume", "--devices", 3)["responders"] == want
    edges.write_text(edges.read_text().replace("c,3", "c,-3"))
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        assert _cli.main(["demo", *map(str, [*common, 90, *saving, "--resume"])]) == 2
    assert "has contents" in errors.getvalue()


@on_four_devices
def test_options_that_do_not_fit_are_refused(tmp_path):
    saving = ["--checkpoint", tmp_path, "--devices", 3]
    demo(*COBA, "--ms", 30, *saving)
    refusals = {
        "Add --resume": saving,
        "needs --checkpoint": ["--resume"],
        "no checkpoint to resume": ["--resume", "--checkpoint", tmp_path / "other"],
        "has seed 0, not 1": [*saving, "--resume", "--seed", 1],
        "beyond --ms": [*saving, "--resume", "--ms", 1],
        "this process has 4": ["--devices", 5],
        "--num-processes and --process-id": ["--process-id", 0],
        "expected HOST:PORT": [
            "--coordinator-address",
            "",
            "--num-processes",
            2,
            "--process-id",
            0,
        ],
    }
    for words, options in refusals.items():
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            assert _cli.main(["demo", *COBA, *map(str, options)]) == 2
        assert words in errors.getvalue(), errors.getvalue()
