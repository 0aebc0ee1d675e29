"""Writing MATLAB files of each version. A list is a cell, and a dict a struct."""

import io
import itertools
import struct
import zlib
from dataclasses import dataclass

import h5py
import numpy as np
import scipy.io
from scipy import sparse

REFERENCES = itertools.count()
HANDLE = [0xDD000000, 2, 1, 1, 1, 1]  # all that a variable holds of an object


@dataclass
class Object:
    """A string array, a categorical or a table."""

    kind: str


def as_cells(value):
    if isinstance(value, dict):
        return {name: as_cells(field) for name, field in value.items()}
    if not isinstance(value, list):
        return value
    cell = np.empty(len(value), dtype=object)
    for k, part in enumerate(value):
        cell[k] = as_cells(part)
    return cell


def element(kind, content):
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def save_v5(path, variables, compress=False):
    objects = {name: value for name, value in variables.items() if isinstance(value, Object)}
    plain = {name: value for name, value in variables.items() if name not in objects}
    stream = io.BytesIO()
    scipy.io.savemat(stream, as_cells(plain), do_compression=compress)
    for name, value in objects.items():
        handle = element(6, struct.pack("<II", 13, 0)) + element(5, struct.pack("<ii", 6, 1))
        handle += element(1, b"") + element(6, struct.pack("<6I", *HANDLE))
        texts = b"".join(element(1, text.encode()) for text in (name, "MCOS", value.kind))
        whole = element(14, element(6, struct.pack("<II", 17, 0)) + texts + element(14, handle))
        packed = zlib.compress(whole)
        stream.write(struct.pack("<II", 15, len(packed)) + packed if compress else whole)
    if hasattr(path, "write"):
        path.write(stream.getvalue())
    else:
        path.write_bytes(stream.getvalue())


def save_v7(path, variables):
    save_v5(path, variables, compress=True)


def put(group, name, value):
    if isinstance(value, Object):
        node = group.create_dataset(name, data=[HANDLE], dtype="u4")
        node.attrs.update(MATLAB_class=np.bytes_(value.kind), MATLAB_object_decode=3)
    elif isinstance(value, dict):
        node = group.create_group(name)
        for field, part in value.items():
            put(node, field, part)
    elif isinstance(value, list):
        store = group.file.require_group("#refs#")
        cells = [put(store, str(next(REFERENCES)), part).ref for part in value]
        node = group.create_dataset(name, data=[cells], dtype=h5py.ref_dtype)
    elif sparse.issparse(value):
        node = put(group, name, {})
        node["data"], node["ir"], node["jc"] = value.data, value.indices, value.indptr
        node.attrs["MATLAB_sparse"] = value.shape[0]
    elif isinstance(value, str):
        node = put(group, name, np.frombuffer(value.encode("utf-16-le"), "<u2"))
        node.attrs["MATLAB_class"] = np.bytes_("char")
    else:
        node = group.create_dataset(name, data=np.atleast_2d(value).T)
    return node


def save_v73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
