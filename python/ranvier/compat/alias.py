"""Makes `import brainevent` give Ranvier."""

import importlib.util
import os
import sys
from pathlib import Path

from ranvier._fuse.everywhere import fuse_scripts

_MODULE = Path(__file__).parent / "stand_in" / "brainevent.py"


def alias_as_brainevent(*, fuse: bool | None = None) -> None:
    """Makes `import brainevent` give Ranvier for the rest of the process.

    Call it before importing brainevent, or brainstate or BrainPy, which import it. It reaches the
    workers of `multiprocessing` too. An installed brainevent is left as it is. A second call does
    nothing but apply `fuse`.

    Args:
        fuse: whether the loops of brainstate and BrainPy, and any `lax.scan` around a Ranvier
            product, are fused where that pays. They are unless RANVIER_FUSE is 0, which this sets.

    Raises:
        RuntimeError: if the original is already imported.
    """
    if fuse is not None:
        os.environ["RANVIER_FUSE"] = str(int(bool(fuse)))
    loaded = sys.modules.get("brainevent")
    if loaded is not None:
        origin = getattr(loaded, "__file__", None)
        if origin is not None and Path(origin).resolve() == _MODULE.resolve():
            fuse_scripts(os.environ.get("RANVIER_FUSE") != "0")
            return
        raise RuntimeError(
            f"alias_as_brainevent: the original is already imported, from {origin}, and those who "
            "imported it would keep using it. Call alias_as_brainevent() before importing "
            "brainevent, brainstate or BrainPy (in a notebook, restart the kernel first), or "
            "start the script with `ranvier run`."
        )
    spec = importlib.util.spec_from_file_location("brainevent", _MODULE)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules["brainevent"] = module
    # For importlib.metadata, and for workers, which inherit the path. Scripts expect their own
    # folder to stay first.
    sys.path.insert(1, str(_MODULE.parent))
