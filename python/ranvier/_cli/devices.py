"""The arguments of `ranvier demo` for several devices and processes, and for checkpoints."""

import argparse
import contextlib
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ranvier._cli.numbers import number
from ranvier._runtime.errors import UsageError
from ranvier.models._networks.network import STEP_MS, Network
from ranvier.models._networks.run_sharded import Checkpoints

# The arguments of `jax.distributed.initialize`, which have these names there.
_DISTRIBUTED: dict[str, dict[str, Any]] = {
    "coordinator_address": {"metavar": "HOST:PORT", "help": "where process 0 listens"},
    "coordinator_bind_address": {"metavar": "HOST:PORT", "help": "its interface (all)"},
    "num_processes": {"type": number(int, 1, 2**20), "metavar": "N", "help": "on all machines"},
    "process_id": {"type": number(int, 0, 2**20), "metavar": "K", "help": "this one, from 0"},
    "local_device_ids": {
        "type": lambda text: [int(part) for part in text.split(",")],
        "metavar": "K,K",
        "help": "this process's GPUs (all)",
    },
    "cluster_detection_method": {"metavar": "NAME", "help": "such as slurm, in place of the above"},
}
# Options that may change when a run is resumed.
_FREE = {"ms", "no_fuse", "json", "plot", "devices", "checkpoint", "every", "resume", "mesh"}
_FREE |= {*_DISTRIBUTED, "heartbeat_timeout", "initialization_timeout", "warmup", "top"}


def add_arguments(add: Callable[..., None]) -> None:
    seconds = {"type": number(int, 1, 86_400), "metavar": "S"}
    add("--devices", None, type=number(int, 1, 1024), metavar="N", help="of each process")
    add("--checkpoint", None, type=Path, metavar="FOLDER", help="save the run there as it goes")
    period = number(float, STEP_MS, 1e7)
    add("--every", 1000, type=period, metavar="MS", help="model time between checkpoints (1000)")
    add("--resume", False, action="store_true", help="go on from the checkpoint, up to --ms")
    for name, options in _DISTRIBUTED.items():
        add("--" + name.replace("_", "-"), None, **options)
    add("--heartbeat-timeout", 30, help="after which a silent process is dead (30)", **seconds)
    add("--initialization-timeout", 300, help="for all processes to start (300)", **seconds)


def _join(args: argparse.Namespace) -> None:
    options = {name: getattr(args, name) for name in _DISTRIBUTED}
    if args.cluster_detection_method is None:
        if None in (args.coordinator_address, args.num_processes, args.process_id):
            raise UsageError(
                "several processes need --coordinator-address, --num-processes and --process-id, "
                "or else --cluster-detection-method."
            )
        options["cluster_detection_method"] = "deactivate"
    for address in {args.coordinator_address, args.coordinator_bind_address} - {None}:
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise UsageError(f"the address is {address!r}; expected HOST:PORT.")
    if sys.stdout is sys.__stdout__:
        # The CPU's collectives greet on the standard output, which must hold the report alone.
        sys.stdout.flush()
        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(
            heartbeat_timeout_seconds=args.heartbeat_timeout,
            initialization_timeout=args.initialization_timeout,
            **options,
        )
    except (ValueError, RuntimeError) as error:
        raise UsageError(f"cannot join the other processes: {error}") from error


def start(args: argparse.Namespace) -> jax.sharding.Mesh | None:
    """Joins the other processes. Gives the mesh, or None if no option asks for one."""
    is_distributed = any(getattr(args, name) is not None for name in _DISTRIBUTED)
    if args.resume and not args.checkpoint:
        raise UsageError("--resume needs --checkpoint FOLDER.")
    if not (args.devices or is_distributed or args.checkpoint):
        return None
    if args.checkpoint and args.resume != (args.checkpoint / "manifest.npz").exists():
        remedy = "Add --resume, or name another folder."
        problem = "has no checkpoint to resume." if args.resume else f"has a checkpoint. {remedy}"
        raise UsageError(f"{args.checkpoint} {problem}")
    if args.checkpoint and (args.checkpoint.is_file() or not args.checkpoint.parent.is_dir()):
        raise UsageError(f"--checkpoint: {args.checkpoint} is not a folder in one that exists.")
    if args.devices:
        # Too late if JAX has started; its devices may still be enough.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", args.devices)
    if is_distributed:
        _join(args)
    count = args.devices or jax.local_device_count()
    if count > jax.local_device_count():
        raise UsageError(f"--devices is {count}, and this process has {jax.local_device_count()}.")
    each = (jax.local_devices(process)[:count] for process in range(jax.process_count()))
    return jax.sharding.Mesh(np.concatenate(list(each)), ("neurons",))


@contextlib.contextmanager
def failing_fast() -> Iterator[None]:
    """Ends one of several processes at once on an error. JAX's own exit waits for all of them."""
    try:
        yield
    except BaseException as error:
        if not jax.distributed.is_initialized():
            raise
        remedy = "If a process was lost, start all again; with --checkpoint, add --resume."
        cause = str(error) if isinstance(error, UsageError) else f"{error!r}\n{remedy}"
        print(f"ranvier demo: {cause}", file=sys.stderr, flush=True)
        os._exit({KeyboardInterrupt: 130, UsageError: 2}.get(type(error), 1))


def build(make: Callable[[], Network]) -> Network:
    """What is built whole stays in the host's memory."""
    try:
        host = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        host = None
    with jax.default_device(host):
        return make()


def checkpoints(args: argparse.Namespace, warmup: int) -> Checkpoints | None:
    if not args.checkpoint:
        return None
    options = {k: v for k, v in vars(args).items() if k not in _FREE} | {"warmup steps": warmup}
    if "file" in options:  # It may have been edited since the checkpoint.
        with args.file.open("rb") as file:
            options["contents"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    run = {k: str(int(v) if isinstance(v, float) and v % 1 == 0 else v) for k, v in options.items()}
    return Checkpoints(args.checkpoint, round(args.every / STEP_MS), args.resume, run)
