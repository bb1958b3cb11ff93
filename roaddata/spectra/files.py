"""One frame's spectra as a `.npz` file. docs/spectra.md gives the layout."""

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np
from isal import isal_zlib

from roaddata.core.deflate import deflated
from roaddata.core.errors import blame
from roaddata.core.runs import Array
from roaddata.spectra.fields import Instances, Spectra

VERSION = 1
IGNORE = -1


@dataclass(frozen=True, eq=False)
class StoredSpectra(Spectra):
    """Spectra with the labels that they were made from."""

    ids: Array  # (H, W): 1 to N on the instances, 0 on stuff, and IGNORE on crowds and void
    labels: Sequence[str]  # of instances 1 to N


def write_spectra(file: IO[bytes], spectra: StoredSpectra) -> None:
    offsets = "<i2" if max(spectra.ids.shape) <= 2**15 else "<i4"
    arrays = {
        "version": np.array(VERSION, "<i4"),
        "ids": spectra.ids.astype(id_type(len(spectra.labels)), copy=False),
        "labels": np.array(spectra.labels, str),
        "boxes_xywh": spectra.instances.boxes_xywh.astype("<i4"),
        "areas": spectra.instances.areas.astype("<i4"),
        "nearest": spectra.nearest.astype(offsets),
        "farthest": spectra.farthest.astype(offsets),
    }
    _save_compressed(file, arrays)


def _save_compressed(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """What `np.savez_compressed` writes, through a faster deflater."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            np.lib.format.write_array_header_1_0(
                header := io.BytesIO(), np.lib.format.header_data_from_array_1_0(array)
            )
            head, body = header.getvalue(), array.ravel("A").view(np.uint8).data
            member = zipfile.ZipInfo(f"{name}.npy")
            # zipfile takes no other deflater: store the result as it is, then say what it is.
            archive.writestr(member, deflated(head, body))
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, len(head) + len(body)
            member.CRC = isal_zlib.crc32(body, isal_zlib.crc32(head))
            file.seek(member.header_offset)
            file.write(member.FileHeader())
            file.seek(0, io.SEEK_END)


def id_type(count: int) -> np.dtype:
    """The smallest signed type that holds the ids of `count` instances."""
    return np.min_scalar_type(-count - 1)


def read_spectra(path: str | PathLike[str]) -> StoredSpectra:
    """Open a file that `roaddata spectra` wrote."""
    with blame(Path(path)):
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                return _checked(arrays)
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
            raise ValueError(f"not a whole spectra file ({error.args[0]})") from error


def _checked(arrays: np.lib.npyio.NpzFile) -> StoredSpectra:
    if (version := arrays["version"].tolist()) != VERSION:
        raise ValueError(
            f"its format is version {version}, and this roaddata reads version {VERSION}; "
            "upgrade roaddata, or run `roaddata spectra` again"
        )
    ids, nearest, farthest = arrays["ids"], arrays["nearest"], arrays["farthest"]
    integers = all(array.dtype.kind == "i" for array in (ids, nearest, farthest))
    # The compiled loops trust these shapes.
    if not (integers and ids.ndim == 2 and nearest.shape == farthest.shape == (2, *ids.shape)):
        raise ValueError("ids must be (H, W) integers, and nearest and farthest (2, H, W)")
    instances, labels = Instances.of(ids.clip(0)), arrays["labels"].tolist()
    return StoredSpectra(nearest.astype("int32"), farthest.astype("int32"), instances, ids, labels)
