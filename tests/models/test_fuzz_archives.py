"""A damaged or edited .model, .pca or checkpoint file gives a result or an InputError, also when it is used."""

import io
import json
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpkernels as gpk
from gpkernels.data.archive import read_archive, write_archive

PINNED = Path(__file__).parent / "format1"
NAMES = sorted(path.name for path in PINNED.iterdir() if path.suffix in (".model", ".pca"))
NAMES += [f"../format3/{name}.model" for name in ("trees", "linear-score", "rescaled")]
CALLS = np.arange(72).reshape(3, 24) * 7 % 11 % 3
COVARIATES = pd.DataFrame({"sex": ["F", "M", "M"], "age": [1, 2, 6]})
REMOVED = object()
VALUES = [
    REMOVED,
    None,
    True,
    0,
    -1,
    99,
    10**400,
    1e308,
    np.nan,
    "",
    "x",
    "\ud800",
    "trees",
    [],
    [[]],
    [1],
    {"map": {}},
]
CHANGES = [
    lambda a: a[:1],
    lambda a: a[:0],
    lambda a: a[:-1],
    lambda a: a[::-1],
    lambda a: a[:, None],
    lambda a: a.T,
    lambda a: np.concatenate([a, a]),
    lambda a: np.zeros(()),
    lambda a: np.zeros_like(a),
    lambda a: a.astype(int) - 50,
    lambda a: a.astype(int) + 10**12,
    lambda a: a + 1e300 * np.ones(1),
    lambda a: a * np.nan,
    *(lambda a, kind=kind: a.astype(kind) for kind in (bool, str, complex, "f2", "i1", ">f8")),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "altered"


def unpacked(path):
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("manifest").tobytes()), arrays


def repack(path, manifest, arrays, save=np.savez):
    with open(path, "wb") as file:
        save(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        if key not in ("summary", "settings"):
            yield from places(child)


def alter(data, manifest, arrays):
    if data.draw(st.booleans()):
        name = data.draw(st.sampled_from(list(arrays)))
        with np.errstate(all="ignore"):
            arrays[name] = data.draw(st.sampled_from(CHANGES))(arrays[name])
        return
    everywhere = list(places(manifest))
    node, key = data.draw(st.sampled_from(everywhere))
    # Parts of the file itself make the most plausible wrong values.
    others = st.sampled_from(everywhere).map(lambda place: json.loads(json.dumps(place[0][place[1]])))
    node[key] = data.draw(st.sampled_from(VALUES) | others)
    if node[key] is REMOVED:
        del node[key]


def use(path, name):
    """Load it and apply it, and check that any result could be written."""
    with suppress(gpk.InputError):
        if name.endswith(".pca"):
            table = gpk.load_pca(path).project(CALLS)
        else:
            table = gpk.load_model(path).predict(CALLS, COVARIATES)
        assert len(table) % len(CALLS) == 0
        assert np.isfinite(table.filter(regex="PC|genetic_value|prediction")).all(axis=None)


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data())
def test_well_formed_archives_with_one_part_altered(path, name, data):
    alter(data, *(parts := unpacked(PINNED / name)))
    repack(path, *parts)
    use(path, name)


@given(st.sampled_from(NAMES), st.integers(-14_000, 14_000), st.integers(0, 8), st.binary(max_size=8))
def test_damaged_bytes(path, name, place, length, new):
    whole = (PINNED / name).read_bytes()
    start = place % len(whole)
    path.write_bytes(whole[:start] + new + whole[start + length :])
    use(path, name)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("split_feature=0 1", "split_feature=999"),
        ("split_feature=0 1", "split_feature=-7 1"),
        ("left_child=1 -1", "left_child=0 -1"),
        ("right_child=-2 -3", "right_child=-2 -9"),
        ("num_leaves=3", "num_leaves=9"),
        ("max_feature_idx=26", "max_feature_idx=99"),
        ("tree_sizes=4", "tree_sizes=9"),
        ("num_class=1", "num_class=2"),
        ("split_gain=", "split_gain:"),
        ("end of parameters", "end"),
    ],
)
def test_trees_that_lightgbm_would_crash_or_loop_on(path, old, new):
    model = gpk.load_model(PINNED / "trees.model")
    (trees,) = model.predictors.values()
    assert old in trees.text
    trees.text = trees.text.replace(old, new, 1)
    model.save(path)
    with pytest.raises(gpk.InputError, match="damaged"):
        gpk.load_model(path)


@pytest.mark.parametrize("shape", [(2**40,), (2**27,), (2**40, 0), (-1,), (2**62, 4), None])
def test_declared_sizes_allocate_nothing(path, shape):
    manifest, arrays = unpacked(PINNED / "gblup.model")
    if shape is None:
        repack(path, manifest, arrays | {"array0": np.zeros(2**21)}, np.savez_compressed)
    else:
        repack(path, manifest, {name: array for name, array in arrays.items() if name != "array0"})
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("array0.npy", header.getvalue())
    tracemalloc.start()
    try:
        with pytest.raises(gpk.InputError, match="damaged"):
            gpk.load_model(path)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@given(st.data())
def test_a_checkpoint_is_read_as_written_or_refused(path, data):
    state = {"iteration": 40, "trace": [np.arange(6.0).reshape(2, 3).T, np.empty((2, 0)), np.ones(2, bool)], "h2": 0.5}
    write_archive(path, "checkpoint", state)
    np.testing.assert_equal(read_archive(path, "checkpoint"), state)
    alter(data, *(parts := unpacked(path)))
    repack(path, *parts)
    with suppress(gpk.InputError):
        np.testing.assert_equal(read_archive(path, "checkpoint"), state)
