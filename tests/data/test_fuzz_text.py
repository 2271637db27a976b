"""Whatever a text file holds, reading it gives a result or an InputError that names it."""

import csv
import io
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpkernels as gpk
from gpkernels.data.filters import listed_samples
from gpkernels.data.phenotypes import fam_phenotype, read_labels
from gpkernels.data.regions import parse_regions

IDS = ["007", "7", "NA", "Zoë", "a b", "1"]
COHORT = SimpleNamespace(samples=pd.DataFrame({"FID": "f", "IID": IDS}))
TABLE = b'FID,IID,y,herd\nf,007,1.5,"a, b"\nf,7,-9,c\nf,NA,2,c\n'
PIECES = [
    *IDS,
    *["FID", "IID", "#IID", "X", "y", "0", "2", "-9", "1.234", "1,5", "1e999", "1e30", "9" * 400, "inf", "nan", "٣"],
    *["\t", " ", ",", ";", '"', '""', "\n", "\r", "\0", "\ufeff", "\xa0", "\x1c", "\u2028", ".", "-", ":", "#REF!"],
]
piece = st.sampled_from([text.encode() for text in PIECES]) | st.binary(max_size=2)
edits = st.lists(st.tuples(st.integers(0, 255), st.integers(0, 6), piece), min_size=1, max_size=4)


def edited(content, changes):
    for place, length, new in changes:
        start = place % (len(content) + 1)
        content = content[:start] + new + content[start + length :]
    return content


def grids():
    rows = st.lists(st.lists(st.sampled_from(PIECES[:22]) | st.just(""), min_size=1, max_size=4), max_size=6)
    return st.builds(
        lambda cells, between: "\n".join(map(between.join, cells)).encode(), rows, st.sampled_from("\t ,;")
    )


@contextmanager
def result_or_refusal(name):
    try:
        yield
    except gpk.InputError as error:
        assert name in str(error)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.fixture(scope="module")
def geno():
    return gpk.Genotypes.from_matrix(pd.DataFrame(np.arange(20).reshape(5, 4) % 3, columns=["1", "2", "rs7", "a;b"]))


@given(grids() | edits.map(lambda changes: edited(TABLE, changes)))
def test_sample_tables(folder, content):
    (path := folder / "table").write_bytes(content)
    with result_or_refusal("table"):
        table = gpk.read_covariates(path, COHORT)
        assert list(table.index) == IDS and not np.isinf(table.select_dtypes("number")).any(axis=None)
    with result_or_refusal("table"):
        assert len(read_labels(path, COHORT)) == len(IDS)
    with result_or_refusal("table"):
        assert len(listed_samples(COHORT.samples, path)) == len(IDS)


@given(
    st.permutations(range(len(IDS))),
    st.lists(st.floats(0, 1e6) | st.none(), min_size=len(IDS), max_size=len(IDS)),
    st.lists(st.text('ab ,;\t"\n#', max_size=5), min_size=len(IDS), max_size=len(IDS)),
    st.sampled_from("\t,;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_saves_is_read_back(folder, order, values, notes, delimiter, quoting):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([["IID", "note", "y"], *([IDS[k], notes[k], values[k]] for k in order)])
    (path := folder / "table").write_bytes(text.getvalue().encode())
    np.testing.assert_array_equal(gpk.read_phenotypes(path, COHORT, ["y"])["y"], np.array(values, float))


@given(grids() | edits.map(lambda changes: edited(b'"","x"\n"1","rs7"\n"2","a;b"\n', changes)))
def test_variant_lists(folder, geno, content):
    (path := folder / "list").write_bytes(content)
    with result_or_refusal(""):
        kept = gpk.filter_genotypes(geno, extract=path).variants["ID"]
        assert all(name in content.decode(errors="ignore").replace("\ufeff", "") for name in kept)


@given(edits)
def test_regions(folder, changes):
    (path := folder / "regions").write_bytes(edited(b"chr6 25000000 35000000 MHC\n8:7-13Mb\n", changes))
    with result_or_refusal("regions"):
        assert all(0 <= region.start <= region.end for region in parse_regions(path))


@given(st.sampled_from([".bed", ".bim", ".fam"]), edits)
def test_filesets(folder, geno, suffix, changes):
    gpk.write_plink(geno, folder / "set")
    path = folder / f"set{suffix}"
    path.write_bytes(edited(path.read_bytes(), changes))
    with result_or_refusal(path.name):
        read = gpk.read_plink(folder / "set")
        assert read.to_numpy().shape == (len(read.samples), len(read.variants))
        with result_or_refusal(""):
            assert len(fam_phenotype(read)) == read.n_samples


@given(st.sampled_from([".grm.bin", ".grm.N.bin", ".grm.id"]), edits, st.booleans())
def test_gcta_files(folder, geno, suffix, changes, same_length):
    gpk.write_grm(gpk.Grm(np.eye(5), geno.samples, 4.0), folder / "g")
    whole = (path := folder / f"g{suffix}").read_bytes()
    content = edited(whole, changes)
    path.write_bytes((content + whole)[: len(whole)] if same_length else content)
    with result_or_refusal("g.grm."):
        read = gpk.read_grm(folder / "g")
        assert read.matrix.shape == (len(read.samples),) * 2 and np.isfinite(read.matrix).all()
