"""An exported loop runs its own code in another process."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np

import ranvier

LOADER = """
import dataclasses, pathlib, sys
import jax, numpy as np, ranvier

x = np.arange(4, dtype=np.float32)
# In place of `deserialize`, which needs another package.
loaded = dataclasses.replace(
    jax.export.export(jax.jit(lambda x: -x))(x),
    mlir_module_serialized=pathlib.Path(sys.argv[1]).read_bytes(),
)
print(loaded.call(x).tolist())
# A loop of the same shapes and types, with another operation.
print(ranvier.fused_scan(lambda c, _: (c + 2, None), x, length=3)[0].tolist())
print(loaded.call(x).tolist())
"""


def test_an_export_runs_after_import_and_beside_another_loop(tmp_path):
    run = jax.jit(lambda x: ranvier.fused_scan(lambda c, _: (c * 2, None), x, length=3)[0])
    allowed = [jax.export.DisabledSafetyCheck.custom_call("ranvier_cpu_fused_loop")]
    exported = jax.export.export(run, disabled_checks=allowed)(jnp.zeros(4, np.float32))
    (tmp_path / "loop").write_bytes(exported.mlir_module_serialized)
    command = [sys.executable, "-c", LOADER, tmp_path / "loop"]
    loader = subprocess.run(command, capture_output=True, text=True, timeout=300)
    doubled, added = "[0.0, 8.0, 16.0, 24.0]", "[6.0, 7.0, 8.0, 9.0]"
    assert loader.stdout.splitlines() == [doubled, added, doubled], loader.stderr
