"""Which row belongs to which genotyped sample."""

import logging
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from gpkernels.data.frames import align


def cohort(ids, fid="0"):
    return SimpleNamespace(samples=pd.DataFrame({"FID": fid, "IID": ids}))


@pytest.fixture
def read(tmp_path):
    def read(text, genotypes, encoding="utf-8"):
        (tmp_path / "t.csv").write_text(text, encoding=encoding)
        return gpk.read_phenotypes(tmp_path / "t.csv", genotypes).iloc[:, 0].fillna(0).tolist()

    return read


@pytest.mark.parametrize("header", ["IID,y\n", "ear tag,y\n", ""])
@pytest.mark.parametrize(
    ("genotyped", "listed"), [("00712", "712"), ("712", "712.0"), ("Line_012", "line 12"), ("AB-x", "abx")]
)
def test_an_altered_id_is_joined_and_counted(read, caplog, header, genotyped, listed):
    with caplog.at_level(logging.INFO, "gpkernels"):
        assert read(f"{header}{listed},2.5\nother,3.5\n", cohort(["a", genotyped])) == [0, 2.5]
    assert "1 IDs are joined" in caplog.text
    np.testing.assert_array_equal(align(pd.Series({listed: 2.5}), cohort(["a", genotyped]), "y")["y"], [np.nan, 2.5])


def test_ids_that_only_share_their_digits_stay_apart(read):
    assert read("IID,y\na,1\n11-2,2\n70,3\n", cohort(["a", "1-12", "7"])) == [1, 0, 0]


@pytest.mark.parametrize(
    ("genotyped", "listed", "message"),
    [
        (["07", "007"], ["7"], "one to one"),
        (["007"], ["7", "07"], "one to one"),
        (["007"], ["7", "007"], "one to one"),
        (["840003123456789"], ["8.40003E+14"], "scientific notation"),
        (["Peña"], ["Peńa"], "accented letters"),
        (["Peña"], ["Pe?a"], "accented letters"),
    ],
)
def test_ids_that_cannot_be_paired_safely(read, genotyped, listed, message):
    with pytest.raises(gpk.InputError, match=f"t.csv.*{message}"):
        read("IID,y\na,1\n" + "".join(f"{iid},2\n" for iid in listed), cohort(["a", *genotyped]))


def test_a_removed_sample_keeps_its_row_from_a_lookalike(read):
    geno = gpk.Genotypes.from_matrix(pd.DataFrame(np.eye(3), ["a", "007", "7"]))
    kept = gpk.filter_genotypes(geno, remove=["7"])
    assert read("IID,y\na,1\n7,2\n", kept) == [1, 0]
    assert read("IID,y\na,1\n7,2\n007,3\n", kept) == [1, 3]


def test_plot_numbers_beside_ids_without_their_zeros_are_ambiguous(read):
    rows = "".join(f"{k},{21 - k},0.5\n" for k in range(1, 21))
    with pytest.raises(gpk.InputError, match="both hold genotyped IDs"):
        read("plot,line,y\n" + rows, cohort([f"{k:03}" for k in range(1, 21)]))


@pytest.mark.parametrize("header", ["FID IID y\n", "family animal y\n", ""])
def test_the_same_iid_in_another_family(read, header):
    with pytest.raises(gpk.InputError, match="'b' in 'west' and not 'south'"):
        read(f"{header}north a 1.5\nwest b 2.5\n", cohort(["a", "b"], ["north", "south"]))


@pytest.mark.parametrize(
    ("listed", "genotyped"), [("0,0", "n,s"), ("a,b", "n,s"), ("n,s", "a,b"), ("n,s", "0,0"), ("N,01", "n,1")]
)
def test_placeholders_and_spellings_are_not_other_families(read, listed, genotyped):
    text = "FID,IID,y\n{},a,1\n{},b,2\n".format(*listed.split(","))
    assert read(text, cohort(["a", "b"], genotyped.split(","))) == [1, 2]


def test_row_numbers_are_refused_however_they_were_moved():
    y, numbered = pd.Series(np.arange(6.0)), cohort([str(k) for k in range(1, 7)])
    for moved in (y, y[::-1], y[y != 2]):
        with pytest.raises(gpk.InputError, match=r"\.to_numpy\(\)"):
            align(moved, numbered, "y")
    assert align(y.set_axis(range(6, 0, -1)), numbered, "y")["y"].tolist() == [5, 4, 3, 2, 1, 0]


def test_beside_a_bare_matrix_row_numbers_must_be_unmoved():
    y, bare = pd.Series([5.0, 6, 7]), gpk.Genotypes.from_matrix(np.eye(3))
    assert align(y, bare, "y")["y"].tolist() == [5, 6, 7]
    with pytest.raises(gpk.InputError, match="row numbers"):
        align(y[::-1], bare, "y")
