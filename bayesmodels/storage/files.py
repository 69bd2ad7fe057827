"""The file itself: ArviZ's groups, and one more group that holds everything else."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesmodels.errors import InputError
from bayesmodels.storage.codec import Codec

FORMAT = 1
_GROUP = "bayesmodels"

type FilePath = str | os.PathLike[str]


def write(path: FilePath, groups: dict[str, xr.Dataset], contents: dict[str, Any]) -> None:
    """Write beside the target and then rename, so that a failure leaves any old file whole."""
    codec = Codec()
    text = json.dumps(codec.encode(contents)).encode()
    arrays = codec.arrays | {"contents": np.frombuffer(text, np.uint8)}
    own = {name: ([f"{name}_{axis}" for axis in range(a.ndim)], a) for name, a in arrays.items()}
    datasets = {name: _with_plain_labels(group) for name, group in groups.items()}
    tree = xr.DataTree.from_dict(datasets | {_GROUP: xr.Dataset(own)})
    tree.attrs["bayesmodels_format"] = FORMAT
    # With checksums, a damaged array is an error and not a wrong number.
    encoding = {
        node.path: {
            name: {"fletcher32": True} for name, a in node.data_vars.items() if a.ndim and a.size
        }
        for node in tree.children.values()
    }
    target = Path(path).expanduser()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        tree.to_netcdf(draft, engine="h5netcdf", encoding=encoding)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _with_plain_labels(group: xr.Dataset) -> xr.Dataset:
    """NetCDF has no labels that are intervals, tuples or of mixed types, so those become text."""
    odd = (name for name, labels in group.coords.items() if labels.dtype.kind not in "iufM")
    return group.assign_coords({name: [str(v) for v in group.indexes[name]] for name in odd})


def read(path: FilePath) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """Return the groups and the contents that were written."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with xr.open_datatree(file, engine="h5netcdf") as opened:
                version = opened.attrs.get("bayesmodels_format")
                groups = {name: node.to_dataset().load() for name, node in opened.children.items()}
            if version == FORMAT:
                arrays = {str(name): a.values for name, a in groups.pop(_GROUP).data_vars.items()}
                return groups, Codec(arrays).decode(json.loads(arrays["contents"].tobytes()))
        except Exception as error:
            raise InputError(f"{path} is damaged, or is not a netCDF file: {error!r}") from error
    if version is None:
        raise InputError(f"{path} was not saved by bayesmodels. Open it with xarray.open_datatree.")
    raise InputError(
        f"{path} has format {version}, and this version of bayesmodels reads format {FORMAT}. "
        "Upgrade bayesmodels to open it."
    )
