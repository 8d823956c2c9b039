"""`save` and `load`: the archive around the manifest and its arrays."""

import json
import os
import zipfile
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from ranvier._io.checkpoints.decode import Decoder
from ranvier._io.checkpoints.encode import MANIFEST, Encoder
from ranvier._io.errors import PathLike, Refusal, naming
from ranvier._io.npz import Npz
from ranvier._io.writing import replacing
from ranvier._runtime.version import __version__

VERSION = 1


def save(path: PathLike, obj: Any) -> None:
    """Writes `obj` to `path`, as an .npz without pickles that every later release opens.

    The write is atomic: after a kill or a full disk, the old file is whole.

    Args:
        path: used as it is; no extension is added.
        obj: matrices, events, simulation state, arrays, random keys, quantities, Python scalars,
            strings and None, in nested dicts, lists, tuples, NamedTuples and dataclasses.

    Raises:
        TypeError: for a part that cannot be stored whole. Nothing is written.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes the path first, and then the object; got {type(path)}.")
    encoder = Encoder()
    manifest = {
        "version": VERSION,
        "written_by": f"ranvier {__version__}",
        "x64": jax.dtypes.canonicalize_dtype(np.int64) == np.int64,
        "root": encoder.node(obj, ()),
    }
    text = np.array(json.dumps(manifest, allow_nan=False).encode("ascii"))
    try:
        with replacing(path) as file, zipfile.ZipFile(file, "w") as zip_:
            for name, array in [(MANIFEST, text), *encoder.members()]:
                entry = zipfile.ZipInfo(f"{name}.npy")  # No date, so equal objects, equal files.
                entry.external_attr = 0o644 << 16
                with zip_.open(entry, "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, encoder.plain(array), allow_pickle=False)
    except OSError as error:
        cause = f"{error.strerror or error}; nothing was changed"
        raise OSError(error.errno, cause, os.fspath(path)) from None


def _manifest(archive: Npz) -> dict[str, Any]:
    if MANIFEST not in archive:
        raise Refusal(
            "it has no manifest, so it is damaged or ranvier.save did not write it. For SciPy's "
            "matrices use ranvier.read_connectivity, and for plain arrays numpy.load."
        )
    try:
        manifest = json.loads(archive.read(MANIFEST).item())
        is_newer = manifest["version"] > VERSION
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise Refusal(f"its manifest is damaged ({error!r}). Use another copy.") from error
    if is_newer:
        raise Refusal(
            f"it has format version {manifest['version']}, from a newer release; this one reads "
            f"up to version {VERSION}. Upgrade Ranvier."
        )
    return manifest


def load(path: PathLike, *, classes: Iterable[type] = ()) -> Any:
    """The object that `save` wrote. No code is imported or run on the file's word.

    Args:
        classes: your own dataclasses and NamedTuples, which are matched by name. A NamedTuple
            needs no mention if its module is imported. One that is not found, or whose fields have
            changed, comes back as a stand-in with the stored name and fields.

    Raises:
        FileFormatError: if the file is damaged, or from a newer release.
    """
    classes = list(classes)
    if not all(isinstance(cls, type) for cls in classes):
        raise TypeError(f"load: classes must list classes, such as [State]; got {classes!r}.")
    with open(path, "rb") as file, naming(path), jax.ensure_compile_time_eval():
        archive = Npz(file)
        manifest = _manifest(archive)
        try:
            return Decoder(archive, classes, manifest).value(manifest["root"])
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise Refusal(f"its contents are damaged ({error!r}). Use another copy.") from error
