"""Makes `import brainevent` give Ranvier."""

import importlib.util
import sys
from pathlib import Path

_MODULE = Path(__file__).parent / "stand_in" / "brainevent.py"


def alias_as_brainevent() -> None:
    """Makes `import brainevent` give Ranvier for the rest of the process.

    Call it before importing brainevent, or brainstate or BrainPy, which import it. It reaches the
    workers of `multiprocessing` too. An installed brainevent is left as it is. A second call does
    nothing.

    Raises:
        RuntimeError: if the original is already imported.
    """
    loaded = sys.modules.get("brainevent")
    if loaded is not None:
        origin = getattr(loaded, "__file__", None)
        if origin is not None and Path(origin).resolve() == _MODULE.resolve():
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
