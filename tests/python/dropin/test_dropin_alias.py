"""`alias_as_brainevent` and `ranvier run`. A module made here plays the original."""

import os
import textwrap

import pytest
from dropin_support import HERE, needs, python, succeed

from ranvier._cli import main


@pytest.fixture
def original(tmp_path):
    """An environment in which another brainevent is installed."""
    site = tmp_path / "site"
    for name, text in {
        "brainevent/__init__.py": "ORIGINAL = True",
        "brainevent/_private.py": "",
        "brainevent-0.0.1.dist-info/METADATA": "Name: brainevent\nVersion: 0.0.1\n",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path}


def script(folder, text):
    path = folder / "model é.py"
    path.write_text(textwrap.dedent(text))
    return path


def test_alias_serves_imports_metadata_and_workers(tmp_path, original):
    text = """
        import importlib.metadata, importlib.util, multiprocessing, random, sys

        def library():
            import brainevent
            return brainevent.CSR.__module__

        if __name__ == "__main__":
            import ranvier
            assert not {"brainevent", "brainunit", "saiunit"} & set(sys.modules)
            ranvier.alias_as_brainevent()
            ranvier.alias_as_brainevent()
            import brainevent.config
            from brainevent import *
            from brainevent import EventArray
            from brainevent.config import set_backend
            assert CSR is ranvier.CSR and EventArray is ranvier.BinaryArray
            assert set_backend is ranvier.config.set_backend and random.__name__ == "random"
            assert brainevent.__version__ == importlib.metadata.version("brainevent") == "0.4.2"
            assert brainevent.__version_info__ == (0, 4, 2)
            assert importlib.util.find_spec("brainevent._private") is None
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(library))
    """
    assert succeed(script(tmp_path, text), env=original) == "ranvier\n"


def test_alias_refuses_once_the_original_is_imported(tmp_path, original):
    text = """
        import ranvier, brainevent, sys
        try:
            ranvier.alias_as_brainevent()
        except RuntimeError as error:
            print(error, sys.modules["brainevent"].ORIGINAL)
    """
    output = succeed(script(tmp_path, text), env=original)
    assert "already imported" in output and "ranvier run" in output and output.endswith("True\n")


def test_run_passes_arguments_environment_and_status(tmp_path, original):
    text = """
        import os, sys
        os.environ["JAX_ENABLE_X64"] = "1"
        import brainevent, ranvier
        ranvier.alias_as_brainevent()
        print(__name__, sys.argv[1:], brainevent.CSR is ranvier.CSR)
        print(brainevent.BinaryArray([1.0]).dtype)
        sys.exit(7)
    """
    words = ["--help", "--", "-m", "a b"]
    process = python("-m", "ranvier", "run", script(tmp_path, text), *words, env=original)
    assert process.stdout == f"__main__ {words} True\nfloat64\n", process.stderr
    assert process.returncode == 7


def test_run_takes_a_module(tmp_path):
    (tmp_path / "asks.py").write_text(
        "import importlib.metadata as m; print(m.version('brainevent'))"
    )
    assert succeed("-m", "ranvier", "run", "-m", "asks", cwd=tmp_path) == "0.4.2\n"


def test_run_names_what_stops_it(tmp_path, capsys):
    (tmp_path / "brainevent.py").touch()
    for words, reason in (
        ([], "name a script"),
        ([str(tmp_path / "absent.py")], "there is no file"),
        ([str(script(tmp_path, ""))], "lies beside it"),
    ):
        assert main(["run", *words]) == 2
        assert reason in capsys.readouterr().err


@needs("brainunit")
@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    ["import brainunit, ranvier", "import ranvier; ranvier.alias_as_brainevent()"],
)
def test_quantities_work_on_both_sides(tmp_path, imports):
    text = f"""
        {imports}
        import numpy as np
        dense = np.float32([[1, 0], [2, 3]])
        early = ranvier.CSR.fromdense(dense)
        import brainunit as u
        assert isinstance(early, u.sparse.SparseMatrix) and hash(early)
        x, D = np.float32([1, 2]) * u.mV, dense * u.mS
        W = early * u.mS
        for got, expected in [
            (x @ W, x @ D), (W @ x, D @ x), (D + W, 2 * D), (W - 2 * D, -D),
            ((2 * u.mV * W).todense(), 2 * u.mV * D), ((W / (2 * u.mV)).todense(), D / (2 * u.mV)),
            (x @ ranvier.TCSR(W), x @ D), (D @ ranvier.BinaryArray([True, False]), D[:, 0]),
        ]:
            assert u.math.allclose(got, expected), (got, expected)
    """
    succeed(script(tmp_path, text))


@pytest.mark.slow
@needs("brainstate")
def test_the_manuals_example():
    check = "assert sys.modules['brainevent'].CSR.__module__ == 'ranvier'"
    path = f"sys.path.append({str(HERE.parent)!r})"
    succeed("-c", f"import sys; {path}; import manual; manual.run('brainevent.md'); {check}")
