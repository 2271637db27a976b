import gzip
import logging
import unicodedata
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from gpkernels.data.covariates import Encoding
from gpkernels.data.filters import listed_samples
from gpkernels.data.frames import align
from gpkernels.data.phenotypes import fam_phenotype, read_labels
from gpkernels.data.traits import code_trait

IDS = ["007", "10E1", "NA", "A#1", "Zoë", "7"]
Y = [1.5, -2.25, 3.0, np.nan, 0.5, 12.0]
CLEAN = "FID\tIID\ty\n" + "".join(f"f\t{iid}\t{y}\n" for iid, y in zip(IDS, Y))
HEADER, *ROWS = CLEAN.splitlines()


def cohort(iid=IDS, fid="f", **columns):
    return SimpleNamespace(samples=pd.DataFrame({"FID": fid, "IID": iid, **columns}))


def lines(*rows):
    return "\n".join(rows) + "\n"


def without_fid(text):
    return lines(*(line.split("\t", 1)[1] for line in text.splitlines()))


def column(*cells):
    return lines("IID\ty", *(f"{iid}\t{cell}" for iid, cell in zip(IDS, cells)))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


SAME_TABLE = {
    "clean": CLEAN,
    "reversed, with a stranger": lines(HEADER, "f\tother\t4", *ROWS[::-1]),
    "#FID": "#" + CLEAN,
    "#IID": "#" + without_fid(CLEAN),
    "any name": without_fid(CLEAN).replace("IID", "ear tag"),
    "any two names": CLEAN.replace("FID\tIID", "family\tanimal"),
    "IDs last": lines("\ty\tanimal", *(f"{k}0\t{y}\t{iid}" for k, (iid, y) in enumerate(zip(IDS, Y)))),
    "no header": lines(*ROWS),
    "no header or FID": without_fid(lines(*ROWS)),
    "other FIDs": CLEAN.replace("f\t", "0\t"),
    "spaces": CLEAN.replace("\t", "   "),
    "tabs and spaces": CLEAN.replace("f\t", "f "),
    "commas": CLEAN.replace("\t", ","),
    "decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "quotes": lines(*('"' + line.replace("\t", '","') + '"' for line in CLEAN.splitlines())),
    "R's row names": lines(HEADER, *(f"{k + 1}\t{row}" for k, row in enumerate(ROWS))),
    "CRLF and BOM": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-16", "utf-16-le", "cp1252")},
    "blank rows": CLEAN.replace("\n", "\n\t\t\n\n"),
    "title": "Trial 2, first harvest\n\n" + CLEAN,
    "title and any name": "Trial 2\n" + without_fid(CLEAN).replace("IID", "line"),
    "no final newline": CLEAN.rstrip(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    **{f"missing as {word!r}": CLEAN.replace("nan", word) for word in ("NA", ".", "", "#N/A")},
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_reads_like_the_clean_table(saved, form):
    table = gpk.read_phenotypes(saved(SAME_TABLE[form]), cohort())
    assert list(table.index) == IDS
    np.testing.assert_array_equal(table, np.array(Y)[:, None])


def test_gzip(saved):
    table = gpk.read_phenotypes(saved(gzip.compress(CLEAN.encode()), "table.gz"), cohort())
    np.testing.assert_array_equal(table["y"], Y)


def test_extra_and_absent_samples_are_counted(saved, caplog):
    with caplog.at_level(logging.INFO, "gpkernels"):
        gpk.read_phenotypes(saved(lines(HEADER, "f\tother\t4", *ROWS[2:])), cohort())
    assert "4 samples matched, 1 not in the genotypes used, 2 genotyped but not listed" in caplog.text


def test_fid_decides_only_between_equal_iids(saved):
    path = saved("FID IID y\nb 1 20\na 1 10\nc 2 30\n")
    assert gpk.read_phenotypes(path, cohort(["1", "1"], ["a", "b"]))["y"].tolist() == [10, 20]
    assert gpk.read_phenotypes(path, cohort(["1", "2"], ["a", "0"]))["y"].tolist() == [10, 30]
    with pytest.raises(gpk.InputError, match="Give both FID and IID"):
        gpk.read_phenotypes(saved("IID y\n1 10\n"), cohort(["1", "1"], ["a", "b"]))


def test_row_numbers_are_not_mistaken_for_numeric_ids(saved):
    path = saved('"","animal","y"\n"1",4,40\n"2",3,30\n"3",9,90\n')
    table = gpk.read_phenotypes(path, cohort(["1", "2", "3", "4"]))
    np.testing.assert_array_equal(table, [[np.nan], [np.nan], [30], [40]])


def test_folds_are_not_mistaken_for_numeric_ids(saved):
    ids = [str(k) for k in range(1, 31)]
    folds = [str(k % 3 + 1) for k in range(30)]
    assert read_labels(saved(lines(*map(" ".join, zip(ids, folds)))), cohort(ids, ids)).tolist() == folds


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (column(1, 2, "1.2x", 4), r"line 4, column 'y': '1.2x' is not a number"),
        (column(1, "inf", 3, 4), r"line 3, column 'y': 'inf' is not a number"),
        (column("1,234", "2,500", 900), "thousands separator"),
        (column("1,5", "2.5", 3), "one decimal mark"),
        (column(-9, -8.5, -4, 2), "--minus-nine"),
        ("id,y\n007,1,5\n10E1,2,5\n7,3,5\n", "line 2: found 3 fields, expected 2"),
        ("IID a b\n007 1 2\n7 3\nNA 1 2\n", "line 3: found 2 fields, expected 3"),
        (CLEAN + "f\t007\t3\n", "'007' is on lines 2 and 8.*--weights"),
        (",IID,y\n1,007,1\n2,007,2\n", "'007' is on lines 2 and 3"),
        ("row,animal,y\n1,007,1\n2,007,2\n", "'007' is on lines 2 and 3"),
        ("IID y\nx1 1\nx2 2\n", r"\('x1', 'x2'\).*\('007', '10E1'"),
        ("IID y y\n007 1 2\n", "two columns named 'y'"),
        ("\n", "is empty"),
    ],
)
def test_refusals_name_the_file_and_the_place(saved, content, message):
    with pytest.raises(gpk.InputError, match=f"table.txt.*{message}"):
        gpk.read_phenotypes(saved(content), cohort())


def test_minus_nine(saved):
    def first(path, **options):
        return gpk.read_phenotypes(path, cohort(), **options)["y"].iloc[0]

    assert np.isnan(first(saved(column(-9, 1.5, -0.5, 0.2))))
    near = saved(column(-9, -8.5, -4, 2))
    assert first(near, minus_nine="value") == -9
    assert np.isnan(first(near, minus_nine="missing"))


def test_fam_phenotypes_follow_plink():
    values = fam_phenotype(cohort(phenotype=["1", "2", "0", "-9", "NA", "2"]))["PHENO1"]
    np.testing.assert_array_equal(code_trait(values).values, [0, 1, np.nan, np.nan, np.nan, 1])


@pytest.mark.parametrize(("control", "case"), [(0, 1), (1, 2), ("control", "case"), ("no", "yes")])
def test_binary_codings(control, case, caplog):
    with caplog.at_level(logging.INFO, "gpkernels"):
        trait = code_trait(pd.Series([case, control, None, control], name="y"))
    np.testing.assert_array_equal(trait.values, [1, 0, np.nan, 0])
    assert f"1 cases ({case}), 2 controls ({control})" in caplog.text


def test_factors_keep_their_levels_and_average_the_unseen(saved):
    table = gpk.read_covariates(saved(column(1, "2.0", 2, 3, "NA", 4)), cohort(), factors=["y"])
    encoding = Encoding.learn(table[:4])
    assert encoding.names == ["intercept", "y=2", "y=3"]
    assert encoding.unknown(table).tolist() == [False] * 4 + [True] * 2
    matrix = encoding.matrix(table)
    np.testing.assert_allclose(matrix[5], matrix[:4].mean(axis=0), atol=1e-12)


@pytest.mark.parametrize(
    ("cell", "found"), [("{} days", "a unit"), ("2024-03-{:02}", "dates"), ("{}/3/2024", "dates"), ("tag{}", "nearly")]
)
def test_measurements_as_text_are_a_factor_only_if_named(saved, cell, found):
    ids = [f"s{k}" for k in range(20)]
    path = saved(lines("IID,age", *(f"{iid},{cell.format(k + 1)}" for k, iid in enumerate(ids))))
    with pytest.raises(gpk.InputError, match=f"column 'age' holds .*{found}.*--factor"):
        gpk.read_covariates(path, cohort(ids))
    assert gpk.read_covariates(path, cohort(ids), factors=["age"])["age"].nunique() == 20


@pytest.mark.parametrize(
    ("content", "expected"),
    [("f 007\nf Zoë\n", [0, 4]), ("#IID\n7\n", [5]), ("7\nNA\n", [2, 5]), ("f 7 0 0 1 -9\n", [5]), ("", [])],
)
def test_sample_lists(saved, content, expected):
    assert np.flatnonzero(listed_samples(cohort().samples, saved(content))).tolist() == expected


def test_arrays_join_by_position_even_if_the_ids_are_row_numbers():
    samples = cohort(["2", "0", "1"]).samples
    assert align(np.array([10, 20, 30]), samples, "y")["y"].tolist() == [10, 20, 30]
    assert align(pd.Series({"0": 10, "1": 20, "2": 30}), samples, "y")["y"].tolist() == [30, 10, 20]


def test_a_frame_is_joined_by_a_column_of_ids_under_any_name():
    samples = cohort(["a 1", "b/2", "c"]).samples
    frame = pd.DataFrame({"sire": "c", "Line": ["c", "a 1", "b/2"], "y": [3, 1, 2]})
    for given in (frame, frame.sort_values("y", ascending=False)):
        assert align(given, samples, "y").to_dict("list") == {"sire": ["c"] * 3, "y": [1, 2, 3]}
    with pytest.raises(gpk.InputError, match="to_numpy"):
        align(frame[["sire", "y"]], samples, "y")


def test_one_column_may_be_named_without_a_list(tmp_path):
    (path := tmp_path / "t.csv").write_text("IID,herd,age\na,1,30\nb,2,40\n")
    assert gpk.read_covariates(path, cohort(["a", "b"]), "age", "herd").to_dict("list") == {
        "age": [30, 40],
        "herd": ["1", "2"],
    }


@pytest.mark.parametrize(
    "words", ["T2D,non-T2D", "asthma,no asthma", "diabetic,nondiabetic", "not healthy,healthy", "T,F", "Y,N"]
)
def test_a_negation_or_a_known_word_marks_the_controls(words):
    column = pd.Series(words.split(","), name="y")
    assert code_trait(column).values.tolist() == [1, 0]
    assert code_trait(column, case=column[1].upper()).values.tolist() == [0, 1]


@pytest.mark.parametrize("words", ["benign,nodular", "F,M", "resistant,susceptible", "case,sick"])
def test_other_words_need_a_case(words):
    with pytest.raises(gpk.InputError, match="--case"):
        code_trait(pd.Series(words.split(","), name="y"))
