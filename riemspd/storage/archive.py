"""The file: a zip archive of one JSON document and the NumPy arrays to which it refers."""

import io
import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import riemspd
from riemspd.storage.format_1 import Format1Reader
from riemspd.storage.names import Names, UntrustedError
from riemspd.storage.reading import Reader
from riemspd.storage.writing import Writer

#: Raise it whenever earlier releases would misread a file, and give the old format a converter.
VERSION = 2

_DOCUMENT = "riemspd.json"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def save(obj: Any, path: str | os.PathLike) -> None:
    """Write a model, a layer, an estimator or a pipeline, with its arguments and what it learned.

    Lists and dicts of them work too. If anything fails, a file already at ``path`` stays whole.

    Raises:
        TypeError: if a part cannot be stored, such as a lambda. The message says which.

    >>> import tempfile
    >>> path = Path(tempfile.mkdtemp(), "layer.riemspd")
    >>> save(riemspd.nn.Scale(2.0), path)
    >>> load(path)
    Scale(scale=2)
    """
    if isinstance(obj, str | os.PathLike):
        raise TypeError("save takes the model or estimator first, and then the path.")
    writer = Writer()
    try:
        node = writer.node(obj, "")
    except RecursionError:
        raise TypeError("Nothing was saved: a list or dict in it contains itself.") from None
    document = {"version": VERSION, "release": riemspd.__version__, "object": node}
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: create the folder {target.parent} first.")
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_DOCUMENT, json.dumps(document), zipfile.ZIP_DEFLATED)
                for name, array in writer.arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        _check_loads(draft, writer.named)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _check_loads(path: Path, trusted: Iterable[Any]) -> None:
    """Load the draft, so that an unreadable file never replaces a good one."""
    try:
        load(path, trusted=trusted)
    except ValueError as error:
        raise TypeError(
            f"Nothing was saved, since it could not be built again: {error.__cause__ or error}"
        ) from error


def load(path: str | os.PathLike, *, trusted: Iterable[Any] = ()) -> Any:
    """Read what :func:`save` wrote, in this release or an earlier one, onto the CPU.

    Only riemspd's classes, torch's layers, scikit-learn's estimators and skorch's callbacks are
    built. An estimator whose ``device`` this machine lacks gets ``device="cpu"``.

    Args:
        path: the file.
        trusted: further classes and functions that the file may name, such as your own model.

    Raises:
        ValueError: if the file is damaged, is from a later release, or names something else.
    """
    names = Names(trusted)
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                document = json.loads(archive.read(_DOCUMENT))
                version, release = int(document["version"]), document["release"]
                arrays = _arrays(archive) if version <= VERSION else {}
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is damaged, or was not written by riemspd.save ({error}). For a state "
                "dict, use torch.load."
            ) from error
    if version > VERSION:
        raise ValueError(
            f"{path} was written by riemspd {release} in format {version}, and this release reads "
            f"formats up to {VERSION}. Upgrade riemspd."
        )
    try:
        reader = Format1Reader if version == 1 else Reader
        return reader(arrays, names).value(document["object"])
    except (UntrustedError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"{path}, from riemspd {release}, cannot be loaded: {error}") from error


def _arrays(archive: zipfile.ZipFile) -> dict[str, np.ndarray]:
    # Each is read whole, so that its checksum is compared before any of it is believed.
    names = [name for name in archive.namelist() if name != _DOCUMENT]
    return {name.removesuffix(".npy"): _array(archive.read(name)) for name in names}


def _array(content: bytes) -> np.ndarray:
    """NumPy sets aside the memory that a header declares, so compare that with the file first."""
    file, npy = io.BytesIO(content), np.lib.format
    short = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(file)
    if math.prod(shape) * max(dtype.itemsize, 1) > len(content) - file.tell():
        raise ValueError(f"an array declares the shape {shape}, but holds fewer entries")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
