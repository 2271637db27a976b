"""The container behind .model, .pca and checkpoint files: NumPy arrays plus JSON in a zip, never pickle."""

import dataclasses
import json
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pandas as pd

from .. import __version__
from ..errors import InputError
from .layouts import LAYOUTS
from .outputs import PathLike, staged
from .text import reading

FORMAT_VERSIONS = {"model": 3, "pca": 1, "checkpoint": 2}
Migrations = dict[int, Callable[[Any], Any]]  # by version: from its content to the next version's
_MANIFEST = "manifest"
# What the zip, JSON and array readers raise, and what using a part of the wrong type does.
_MALFORMED = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    SyntaxError,
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
)


def _text_array(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


def _checksum(content: Any, arrays: dict[str, np.ndarray]) -> int:
    total = zlib.crc32(json.dumps([content, [(a.dtype.str, a.shape) for a in arrays.values()]]).encode())
    for array in arrays.values():
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def write_archive(path: PathLike, kind: str, content: Any) -> None:
    """Save JSON values, arrays, tables and dataclasses that have a `stored_as` name, nested at will."""
    arrays: dict[str, Any] = {}

    def store(array: np.ndarray) -> str:
        arrays[name := f"array{len(arrays)}"] = array
        return name

    def column(values: pd.Series) -> Any:
        if pd.api.types.is_numeric_dtype(values):
            return encode(values.to_numpy())
        return {"strings": store(_text_array(json.dumps(values.tolist(), separators=(",", ":"))))}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"array": store(value)}
        if isinstance(value, pd.DataFrame):
            return {"table": {name: column(value[name]) for name in value}}
        if dataclasses.is_dataclass(value):
            fields = {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value) if f.init}
            return {"object": value.stored_as, "fields": fields}  # type: ignore[union-attr]
        if isinstance(value, dict):
            return {"map": {key: encode(item) for key, item in value.items()}}
        if isinstance(value, list | tuple):
            return [encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    manifest: dict[str, Any] = {
        "kind": kind,
        "format_version": FORMAT_VERSIONS[kind],
        "written_by": __version__,
        "content": encode(content),
    }
    if kind not in LAYOUTS:
        # The shapes in a checkpoint depend on its job, so only a checksum can tell that it is as it was written.
        manifest["checksum"] = _checksum(manifest["content"], arrays)
    arrays[_MANIFEST] = _text_array(json.dumps(manifest))
    with staged(path) as scratch, open(scratch, "wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _read_arrays(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Every array, in no more memory than the file's own size, whatever sizes it declares."""
    arrays, size = {}, os.fstat(file.fileno()).st_size
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
        # NumPy parses an array's header before the zip checks its CRC, and damage there can raise anything.
        if not stored or sum(m.file_size for m in members) > size or archive.testzip():
            raise zipfile.BadZipFile
        for member in members:
            with archive.open(member) as data:
                np.lib.format.read_magic(data)
                shape, _, dtype = np.lib.format.read_array_header_1_0(data)
                fits = data.tell() + math.prod(shape) * dtype.itemsize == member.file_size
                bounded = math.prod(filter(None, shape)) <= size  # an empty array fits, however many rows it claims
                if not (fits and bounded and dtype.kind in "biufU" and dtype.isnative):
                    raise ValueError
                data.seek(0)
                arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(data, allow_pickle=False)
    return arrays


def _no_classes(name: str) -> type:
    raise KeyError(name)


def read_archive(
    path: PathLike,
    kind: str,
    classes: Callable[[str], type] = _no_classes,
    build: Callable[[Any], Any] = dict,
    migrations: Migrations | None = None,
) -> Any:
    """The inverse of `write_archive`. `classes` finds a dataclass by name; nothing else can be built."""

    def decode(value: Any) -> Any:
        match value:
            case {"array": name}:
                return arrays.pop(name)
            case {"strings": name}:
                return pd.array(json.loads(arrays.pop(name).tobytes()), dtype="str")
            case {"table": columns}:
                return pd.DataFrame(decode({"map": columns}))
            case {"object": name, "fields": fields}:
                return classes(name)(**decode({"map": fields}))
            case {"map": items}:
                return {key: decode(item) for key, item in items.items()}
            case list():
                return [decode(item) for item in value]
        return value

    with reading(path), open(path, "rb") as file:
        try:
            arrays = _read_arrays(file)
            manifest = json.loads(arrays.pop(_MANIFEST).tobytes())
            json.dumps(manifest, ensure_ascii=False).encode()  # JSON can spell text that no output could hold
            if manifest["kind"] != kind:
                raise InputError(f"{path} is a {manifest['kind']} file, but a {kind} file is needed here.")
            if manifest["format_version"] > FORMAT_VERSIONS[kind]:
                raise InputError(f"{path} was written by gpkernels {manifest['written_by']}. Upgrade to read it.")
            if "checksum" in manifest and manifest["checksum"] != _checksum(manifest["content"], arrays):
                raise ValueError
            content = decode(manifest["content"])
            for version, migrate in sorted((migrations or {}).items()):
                content = migrate(content) if manifest["format_version"] <= version else content
            if kind in LAYOUTS:
                LAYOUTS[kind](content)
            return build(content)
        except InputError:
            raise
        except _MALFORMED:
            raise InputError(
                f"{path} is not a gpkernels {kind} file, or it is damaged. Copy it again, or remove it and rerun "
                "the command that wrote it."
            ) from None
