"""The check of the layer rule notices each kind of breach."""

import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools/check_layers.py"))


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("src/cpu/a.cc", '#include "fuse/ir/program.h"', "higher layer"),
        ("src/xla/a.cc", '#include "layout/engine.h"', "of a leaf"),
        ("src/kernel/a.cc", '#include "layout/engine.h"', "of a leaf"),
        ("src/layout/a.cc", '#include "xla/call.h"', "an adapter"),
        ("src/fuse/a.cc", '#include "xla/ffi/api/c_api.h"', "only xla folders"),
        ("include/ranvier/core/a.h", "#include <vector>", "NVRTC"),
        ("include/ranvier/fuse/a.h", '#include "fuse/ir/program.h"', "not installed"),
        ("src/new/a.cc", "", "no layer"),
        ("python/ranvier/_product/__init__.py", "def f(): import ranvier._product", "circle"),
        ("python/ranvier/a.py", "from jax._src import core", "jax_private"),
    ],
)
def test_a_breach_is_named(name, text, complaint, tmp_path):
    headers = ["src/fuse/ir/program.h", "src/layout/engine.h", "src/xla/call.h"]
    for path, contents in [*((header, "#include <vector>") for header in headers), (name, text)]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(contents)
    (found,) = [*TOOL["check_cpp"](tmp_path), *TOOL["check_python"](tmp_path)]
    assert complaint in found
