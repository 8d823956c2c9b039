import itertools

import pytest

import ranvier

_serial = itertools.count()


@pytest.fixture(autouse=True)
def cache(tmp_path):
    """An empty cache for each test."""
    ranvier.set_cache_dir(tmp_path / "cache")
    yield tmp_path / "cache"
    ranvier.set_cache_dir(None)


@pytest.fixture
def name():
    """A module name that no other test uses, since targets last as long as the process."""
    return f"module{next(_serial)}"
