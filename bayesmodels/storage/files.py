"""The file itself: ArviZ's groups, one more group for everything else, and a checksum."""

import hashlib
import io
import json
import os
import stat
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesmodels.errors import InputError
from bayesmodels.numerics.interrupts import held_interrupts

FORMAT = 3
_GROUP = "bayesmodels"
_SEAL = b"bayesmodels sha256:"
"""Comes after the last byte of netCDF, where other readers do not look, and before the checksum."""
_CHECKSUM_BYTES = 32

type FilePath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Document:
    """What a file holds."""

    version: int
    groups: dict[str, xr.Dataset]
    contents: Any
    """JSON, as `codec.Codec` writes it."""
    arrays: dict[str, np.ndarray]
    """What the contents refer to."""


def write(path: FilePath, document: Document) -> None:
    """Make the bytes in memory, as HDF5 survives neither a failed write nor an interrupt."""
    text = np.frombuffer(json.dumps(document.contents).encode(), np.uint8)
    arrays = document.arrays | {"contents": text}
    own = xr.Dataset({name: (f"{name}_byte", values) for name, values in arrays.items()})
    datasets = {name: _with_plain_labels(group) for name, group in document.groups.items()}
    tree = xr.DataTree.from_dict(datasets | {_GROUP: own})
    tree.attrs["bayesmodels_format"] = document.version
    with held_interrupts():
        body = tree.to_netcdf(engine="h5netcdf")
    _replace(Path(path).expanduser().resolve(), [body, _seal(body)])


def _seal(body: memoryview) -> bytes:
    return _SEAL + hashlib.sha256(body).digest()


def _with_plain_labels(group: xr.Dataset) -> xr.Dataset:
    """NetCDF has no labels that are intervals, tuples or of mixed types, so those become text."""
    odd = (name for name, labels in group.coords.items() if labels.dtype.kind not in "iufM")
    return group.assign_coords({name: [str(v) for v in group.indexes[name]] for name in odd})


def _replace(target: Path, parts: list[bytes | memoryview]) -> None:
    """Write beside the target and then rename, so that a failure leaves any old file whole."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent}.")
    old_mode = target.stat().st_mode if target.exists() else None
    if old_mode is not None and not stat.S_ISREG(old_mode):
        raise OSError(f"{target} is not an ordinary file, so it cannot be replaced.")
    if old_mode is not None and not os.access(target, os.W_OK):
        raise PermissionError(f"{target} is read-only.")
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        # The draft is at no time open to more people than the file that it replaces.
        draft.touch(0o666 if old_mode is None else 0o600, exist_ok=False)
        with draft.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if old_mode is not None:
            draft.chmod(stat.S_IMODE(old_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: FilePath) -> Document:
    """Read a file of any format up to today's. The checksum is tested before HDF5 sees a byte."""
    whole = Path(path).expanduser().read_bytes()
    end = len(whole) - len(_SEAL) - _CHECKSUM_BYTES
    is_sealed = whole[end:].startswith(_SEAL)
    if is_sealed and whole[end:] != _seal(memoryview(whole)[:end]):
        raise damaged(path, "its checksum does not match")
    try:
        with held_interrupts(), xr.open_datatree(io.BytesIO(whole), engine="h5netcdf") as opened:
            version = opened.attrs.get("bayesmodels_format")
            groups = {name: node.to_dataset().load() for name, node in opened.children.items()}
        if version in range(1, FORMAT + 1):
            arrays = {str(name): a.values for name, a in groups.pop(_GROUP).data_vars.items()}
            contents = json.loads(arrays.pop("contents").tobytes())
    except Exception as error:
        raise InputError(f"{path} is damaged, or is not a netCDF file: {error!r}") from error
    if version is None:
        raise InputError(f"{path} was not saved by bayesmodels. Open it with xarray.open_datatree.")
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {version}, and this version of bayesmodels reads up to format "
            f"{FORMAT}. Upgrade bayesmodels to open it."
        )
    if version > 1 and not is_sealed:
        raise damaged(path, "its checksum is missing, as it is once another program has edited it")
    return Document(int(version), groups, contents, arrays)


def damaged(path: FilePath, reason: str) -> InputError:
    """Refuse a file that is not as it was written."""
    return InputError(f"{path} is damaged: {reason}. Restore it from a copy, or fit it again.")
