"""Ranvier has every public name and parameter of the installed brainevent."""

import inspect
import warnings

import pytest
from dropin_support import needs

import ranvier

pytestmark = [pytest.mark.slow, needs("brainevent")]

P = inspect.Parameter
POSITIONAL = (P.POSITIONAL_ONLY, P.POSITIONAL_OR_KEYWORD)
VARIADIC = (P.VAR_POSITIONAL, P.VAR_KEYWORD)

# The ends of the complaints that are deliberate, and why.
DELIBERATE = {
    "init_csr_config: default of candidates": "no candidate is timed",
    "HybridConfig: default of benchmark_records": "a plain () here, and a factory of () there",
    ".diag_positions: missing": "a cache that diag_add leaves on the matrix; ours never change",
}


@pytest.fixture(scope="module")
def peer():
    import brainevent

    assert brainevent.CSR is not ranvier.CSR
    return brainevent


def signature_gaps(name, theirs, ours):
    """The ways in which a call of `theirs` would fail, or mean something else, on `ours`."""
    try:
        wanted = inspect.signature(theirs).parameters
    except (TypeError, ValueError):
        return
    have = inspect.signature(ours).parameters
    kinds = {p.kind for p in have.values()}
    positions = [p.name for p in have.values() if p.kind in POSITIONAL]
    for position, p in enumerate(wanted.values()):
        if p.kind in VARIADIC or p.name in ("self", "cls") or p.name.startswith("_"):
            continue
        if p.name not in have:
            if not set(VARIADIC) <= kinds:
                yield f"{name}: lacks {p.name}"
        elif p.kind in POSITIONAL and positions[position : position + 1] != [p.name]:
            yield f"{name}: position of {p.name}"
        elif p.default is not p.empty and repr(p.default) != repr(have[p.name].default):
            yield f"{name}: default of {p.name}"
    if not any(p.kind in VARIADIC for p in wanted.values()):
        for p in have.values():
            if p.name not in wanted and p.default is p.empty and p.kind not in VARIADIC:
                yield f"{name}: requires {p.name}"


def gaps(name, theirs, ours):
    if inspect.isroutine(theirs) or inspect.isclass(theirs) or hasattr(theirs, "__wrapped__"):
        yield from signature_gaps(name, theirs, ours)
    if inspect.isclass(theirs) or inspect.ismodule(theirs):
        for member in getattr(theirs, "__all__", None) or dir(theirs):
            is_operator = member.startswith("__") and inspect.isfunction(getattr(theirs, member))
            if member.startswith("_") and not is_operator:
                continue
            if not hasattr(ours, member):
                yield f"{name}.{member}: missing"
            elif not is_operator:
                yield from gaps(f"{name}.{member}", getattr(theirs, member), getattr(ours, member))


def test_names_and_signatures(peer):
    found = list(gaps("brainevent", peer, ranvier))
    assert [gap for gap in found if not gap.endswith(tuple(DELIBERATE))] == []
    assert [end for end in DELIBERATE if not any(gap.endswith(end) for gap in found)] == []


def test_classes_keep_their_public_bases(peer):
    classes = [name for name in peer.__all__ if inspect.isclass(getattr(peer, name))]
    for name in classes:
        for base in classes:
            if issubclass(getattr(peer, name), getattr(peer, base)):
                assert issubclass(getattr(ranvier, name), getattr(ranvier, base)), (name, base)


def test_deprecated_names_have_the_same_successors(peer):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        old = [n for n in dir(peer) if n[0] != "_" and n not in peer.__all__ and hasattr(peer, n)]
        assert old
        for name in old:
            successor = getattr(peer, name).__name__.rpartition(".")[2]
            assert getattr(ranvier, name) is getattr(ranvier, successor)


def test_primitives_have_the_same_names_and_tags(peer):
    tags = {tag for kernel in ranvier.get_registry().values() for tag in kernel.tags}
    for name in (name for name in peer.__all__ if name.endswith("_p")):
        theirs, ours = getattr(peer, name), getattr(ranvier, name)
        assert ours.name == theirs.name
        assert ours.tags == {t for t in tags if theirs.name in peer.get_primitives_by_tags({t})}
