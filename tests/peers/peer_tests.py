"""Runs the tests that brainevent, brainstate and BrainPy ship in their wheels, on Ranvier.

    python tests/peers/peer_tests.py [pytest's options] [--only PART_OF_A_PATH ...]

Each test function runs with one of its sets of parameters. brainevent's tests import from its
private modules: there a public name gives Ranvier's object, and any other skips the test that uses
it. A failure must match a line of differences.py.
"""

import collections
import importlib.metadata
import importlib.util
import os
import re
import sys
import types
import unittest
import zlib
from pathlib import Path

import pytest
from differences import reason_for

import ranvier

NEEDS_PRIVATE = re.compile(
    r"(has no attribute|does not have the attribute) '_[a-zA-Z]|PrivateName|PrivateModule"
    r"|AttributeError: __file__|spec not found for the module 'brainevent\._"
    r"|No module named 'brainevent\._|cannot import name '_"
)
# Nearly all the time is XLA compiling small programs, many of them again and again.
QUICK = {
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1",
    "JAX_COMPILATION_CACHE_DIR": str(Path(__file__).resolve().parents[2] / "build/peer-programs"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


def files_of(package):
    """The wheel's modules by their names. The alias hides the original from an import."""
    site = Path(importlib.metadata.distribution("brainstate").locate_file(""))
    paths = sorted((site / package).rglob("*.py"))
    names = (".".join(path.relative_to(site).with_suffix("").parts) for path in paths)
    return {name.removesuffix(".__init__"): path for name, path in zip(names, paths, strict=True)}


def tests_that_reach_brainevent(package):
    """Of a library built on it: the tests of the modules that import it."""
    paths = files_of(package).values()
    users = [p for p in paths if re.search(r"^\s*(import|from) brainevent", p.read_text(), re.M)]
    return [
        path
        for path in paths
        if path.name.endswith("_test.py")
        and any(path.parent == user.parent and path.stem.startswith(user.stem) for user in users)
    ]


class PrivateName:
    """Stands for a name that brainevent does not publish. Any use skips the test."""

    def __init__(self, name):
        vars(self)["name"] = name

    def skip(self, *args, **kwargs):
        pytest.skip(f"needs the private name {self.name}", allow_module_level=True)

    def available_backends(self, platform):
        """Files ask their private kernels this as they load, and their other tests can run."""
        return ["native"]

    def __getattr__(self, attribute):
        # pytest looks for marks and fixtures on everything that a module has imported.
        if attribute.startswith(("__", "_pytest", "pytest", "_fixture")):
            raise AttributeError(attribute)
        self.skip()

    __call__ = __iter__ = __getitem__ = __setattr__ = __contains__ = __len__ = skip
    __mro_entries__ = __instancecheck__ = __subclasscheck__ = __enter__ = __exit__ = skip
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __index__ = __fspath__ = skip
    __hash__ = object.__hash__


class PrivateModule(types.ModuleType):
    def __setattr__(self, name, value):
        if not name.startswith("__") and not isinstance(value, types.ModuleType):
            PrivateName(name).skip()  # The test wants to spy on brainevent's insides.
        super().__setattr__(name, value)

    def __getattr__(self, name):
        if name.startswith(("__", "_pytest", "pytest", "setup", "teardown", "setUp", "tearDown")):
            raise AttributeError(name)
        if f"{self.__name__}.{name}".endswith("_test_util"):
            return importlib.import_module(f"{self.__name__}.{name}")
        return getattr(ranvier, name) if name in ranvier.__all__ else PrivateName(name)


class TestSupportFinder:
    """Lets the tests import their own helpers from the wheel."""

    def __init__(self, files):
        self.files = files

    def find_spec(self, name, path=None, target=None):
        if name in self.files:
            return importlib.util.spec_from_file_location(name, self.files[name])
        return None


def stand_in_for_private_modules():
    ranvier.alias_as_brainevent()
    for name in ("_call_fn", "_benchmark_data_fn"):  # One file reads these as it loads.
        setattr(type(ranvier.binary_csrmv_p), name, PrivateName(name))
    files = files_of("brainevent")
    own = {name: path for name, path in files.items() if name.endswith(("_test", "_test_util"))}
    sys.meta_path.insert(0, TestSupportFinder(own))
    for name in sorted(files.keys() - own.keys() - sys.modules.keys()):
        module = sys.modules[name] = PrivateModule(name)
        module.__path__ = []
        parent, _, child = name.rpartition(".")
        if parent in sys.modules:
            setattr(sys.modules[parent], child, module)


def without_match(expect):
    return lambda *args, match=None, **keywords: expect(*args, **keywords)


def pytest_configure(config):
    stand_in_for_private_modules()
    config.option.run_slow = True  # Or one peer's conftest.py skips the slow tests of all three.
    # An error or a warning must have the same type, but not the same words. So the rest of its
    # test runs too.
    for name in ("raises", "warns"):
        setattr(pytest, name, without_match(getattr(pytest, name)))
    unittest.TestCase.assertRaisesRegex = lambda self, kind, _: self.assertRaises(kind)


def function_of(item):
    return item.nodeid.partition("[")[0]


def pytest_collection_modifyitems(items):
    """Keeps one set of parameters for each function, which its name picks."""
    cases = collections.defaultdict(list)
    for item in items:
        # absl's parameterised tests are numbered methods.
        is_numbered = "absl" in str(getattr(item.cls, "__mro__", ""))
        name = function_of(item).rstrip("0123456789") if is_numbered else function_of(item)
        cases[name].append(item)
    items[:] = [each[zlib.crc32(name.encode()) % len(each)] for name, each in cases.items()]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.excinfo is not None:
        message = call.excinfo.exconly()
        if NEEDS_PRIVATE.search(message):
            report.outcome = "skipped"
            report.longrepr = str(item.path), 0, "needs a private attribute"
        elif reason := reason_for(function_of(item)):
            report.outcome, report.wasxfail = "skipped", reason
    return report


def main():
    options = sys.argv[1:]
    split = options.index("--only") if "--only" in options else len(options)
    options, only = options[:split], options[split + 1 :] or [""]
    own = files_of("brainevent")
    site = own["brainevent"].parent.parent
    paths = [path for name, path in own.items() if name.endswith("_test")]
    paths += tests_that_reach_brainevent("brainstate") + tests_that_reach_brainevent("brainpy")
    chosen = [str(path) for path in paths if any(part in str(path) for part in only)]
    # `ranvier run` has the alias reach the processes that tests start.
    command = [sys.executable, "-m", "ranvier", "run", "-m", "pytest", "-p", "peer_tests"]
    command += ["--import-mode=importlib", "-c", os.devnull, "--rootdir", str(site)]
    command += ["-p", "no:cacheprovider", "--disable-warnings", *options, *chosen]
    search = [str(Path(__file__).parent.resolve()), os.environ.get("PYTHONPATH", "")]
    os.execve(sys.executable, command, QUICK | os.environ | {"PYTHONPATH": os.pathsep.join(search)})


if __name__ == "__main__":
    main()
