"""Codes for missing, slips, spellings and tables that add up."""

from statistics import NormalDist
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

import gpkernels as gpk
from gpkernels.data.covariates import Encoding
from gpkernels.data.phenotypes import fam_phenotype
from gpkernels.data.traits import code_trait

IDS = pd.Series([f"s{k}" for k in range(200)])
COHORT = SimpleNamespace(samples=pd.DataFrame({"FID": "0", "IID": IDS}))
NORMAL = np.random.default_rng(0).normal(size=200).round(3)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name="t.csv", rows=slice(None), **columns):
    pd.DataFrame({"IID": IDS, **columns})[rows].to_csv(name, index=False)
    return name


def replaced(values, *new):
    return np.r_[new, values[len(new) :]]


@pytest.mark.parametrize(("values", "code"), [(NORMAL, -999), (NORMAL, -99), (np.abs(NORMAL) * 5000, -99)])
def test_a_clear_negative_code_is_missing(values, code):
    found = gpk.read_phenotypes(saved(y=replaced(values, code, code)), COHORT)["y"]
    np.testing.assert_allclose(found, replaced(values, np.nan, np.nan))


@pytest.mark.parametrize(
    "values",
    [
        replaced(NORMAL, 99),
        replaced(170 + 10 * NORMAL, 999.9),
        replaced(NORMAL, -888),
        replaced(NORMAL > 0, 9),
        replaced(9000 + 1500 * NORMAL, *[9999] * 12),
        replaced(100 * NORMAL, *[-99] * 12),
    ],
)
def test_a_doubtful_code_needs_declaring(values):
    path, code = saved(y=values), f"{values[0]:g}"
    with pytest.raises(gpk.InputError, match=f"t.csv, column 'y' has {code} .*--missing-value {code}"):
        gpk.read_phenotypes(path, COHORT)
    assert gpk.read_phenotypes(path, COHORT, missing_value=code)["y"].isna().tolist() == list(values == values[0])
    np.testing.assert_allclose(gpk.read_phenotypes(path, COHORT, missing_value="NA")["y"], values)


@pytest.mark.parametrize(
    "values",
    [
        replaced(9000 + 1500 * NORMAL, 9999),
        replaced(100 * NORMAL, -99),
        np.minimum(95 + 5 * NORMAL, 99),
        replaced(np.arange(200) % 3, 9),
    ],
)
def test_real_values_that_resemble_codes(values):
    np.testing.assert_allclose(gpk.read_phenotypes(saved(y=values), COHORT)["y"], values)


def test_further_codes_may_be_words_or_zero():
    path = saved(y=["nd", "0.0", *NORMAL[2:]], pen=["ND", "-999", *"ab" * 99])
    assert gpk.read_covariates(path, COHORT, missing_value=["nd", 0])[:3].isna().sum().tolist() == [2, 2]


def test_python_values_are_checked_like_files(small):
    y = small.phenotypes["trait1"]
    coded = y.mask(np.arange(203) < 4, -999)
    for arguments in ({"phenotypes": coded}, {"phenotypes": y, "covariates": coded.abs().rename("age")}):
        with pytest.raises(gpk.InputError, match=r"999 in 4 rows.*missing_value="):
            gpk.fit(small.genotypes, **arguments)
    found, clean = gpk.fit(small.genotypes, coded, missing_value=-999), gpk.fit(small.genotypes, y[4:])
    pd.testing.assert_frame_equal(found.fitted, clean.fitted)


def scaled(values, transform=None):
    return code_trait(pd.Series(values, name="y")).on_scale(transform, IDS).values


@pytest.mark.parametrize("slips", [[184], [184, 183, 182], [0.0184]])
def test_slips_are_named_even_if_they_hide_one_another(slips):
    heights = replaced(1.7 + 0.1 * NORMAL, *slips)
    with pytest.raises(gpk.InputError, match=f"{slips[0]} for sample 's0'.*--transform"):
        scaled(heights)
    np.testing.assert_array_equal(scaled(heights, "none"), heights)


@pytest.mark.parametrize(
    "values", [np.exp(NORMAL), replaced(NORMAL, 8, -7), replaced(np.zeros(200), 3, 4, 5), replaced(NORMAL[:49], 184)]
)
def test_skew_outliers_and_small_tables_pass(values):
    np.testing.assert_array_equal(scaled(values), values)


def test_transforms():
    quantiles = [NormalDist().inv_cdf(p) for p in (7 / 8, 1 / 8, 1 / 2, 1 / 2)]
    np.testing.assert_allclose(scaled([900, 3, 5, 5, np.nan], "rank"), [*quantiles, np.nan])
    np.testing.assert_allclose(scaled([1, np.e, np.e**3], "log"), [0, 1, 3])
    with pytest.raises(gpk.InputError, match="0 for sample 's1'"):
        scaled([3, 0, 5], "log")


def test_held_out_records_leave_no_trace_in_training_ranks(small):
    y, folds = small.phenotypes["trait1"], np.arange(203) % 3
    before, after = (
        gpk.cross_validate(small.genotypes, values, folds=folds, transform="rank").predictions.query("fold == '0'")
        for values in (y, y + 3 * (folds == 0))
    )
    np.testing.assert_allclose(before["prediction"], after["prediction"], atol=1e-9)
    assert set(before["scale"]) == {"rank"}


def test_spellings_are_one_level_in_training_and_in_a_later_table():
    pens = gpk.read_covariates(saved(pen=["NORTH  farm", "northfarm.", *["North farm", "South"] * 99]), COHORT)
    assert pens["pen"].value_counts().to_dict() == {"North farm": 101, "South": 99}
    encoding, later = Encoding.learn(pens), pd.DataFrame({"pen": ["north Farm", "SOUTH"]})
    np.testing.assert_array_equal(encoding.matrix(later), encoding.matrix(pens)[2:4])


@pytest.mark.parametrize("levels", [["AA", "Aa", "aa"], ["pen 1 12", "pen 11 2"], ["A+", "A-"]])
def test_labels_that_differ_in_meaning_stay_apart(levels):
    assert set(gpk.read_covariates(saved(g=np.resize(levels, 200)), COHORT)["g"]) == set(levels)


def test_a_quantitative_fam_keeps_its_zeros():
    fam = SimpleNamespace(samples=COHORT.samples[:4].assign(phenotype=["0", "1", "2", "-9"]))
    np.testing.assert_array_equal(fam_phenotype(fam, "quantitative")["PHENO1"], [0, 1, 2, np.nan])


CODINGS = [(0, 1), (1, 2), ("control", "case"), ("non-T2D", "T2D")]


@pytest.mark.parametrize("first", CODINGS)
@pytest.mark.parametrize("second", CODINGS)
def test_each_table_codes_its_own_cases(first, second):
    is_case = (NORMAL > 0).astype(int)
    own, other = (pd.Series(np.array(coding)[is_case], name="y") for coding in (first, second))
    np.testing.assert_array_equal(code_trait(own).code_alike(other, IDS).values, is_case)
    paths = [saved("a.csv", slice(90), y=own), saved("b.csv", slice(90, None), y=other)]
    np.testing.assert_array_equal(code_trait(gpk.read_phenotypes(paths, COHORT)["y"]).values, is_case)


def test_a_reversed_case_is_not_carried_into_another_coding():
    trait = code_trait(pd.Series([0, 1], name="y"), case="0")
    assert trait.code_alike(pd.Series([1, 0], name="y"), IDS).values.tolist() == [0, 1]
    with pytest.raises(gpk.InputError, match="the same way in both"):
        trait.code_alike(pd.Series([1, 2], name="y"), IDS)


def test_tables_add_columns_and_samples_but_must_not_disagree():
    paths = [saved("a.csv", slice(120), y=NORMAL), saved("b.csv", slice(100, None), y=NORMAL, z=NORMAL + 1)]
    found = gpk.read_phenotypes(paths, COHORT)
    np.testing.assert_allclose(found, np.c_[NORMAL, replaced(NORMAL + 1, *[np.nan] * 100)])
    with pytest.raises(gpk.InputError, match=r"in a.csv and .* in c.csv for sample 's0'"):
        gpk.read_phenotypes(["a.csv", saved("c.csv", y=NORMAL + 1)], COHORT)


@pytest.mark.parametrize(
    "head",
    [
        "ID_1 ID_2 missing pen age y\n0 0 0 D C P\n" + "f{k} s{k} 0 {pen} {age} {y}\n",
        "ID missing pen age y\n0 0 D C P\n" + "s{k} 0.01 {pen} {age} {y}\n",
        "<Phenotype>\ntaxa\tfactor\tcovariate\tdata\nTaxa\tpen\tage\ty\n" + "s{k}\t{pen}\t{age}\t{y}\n",
    ],
)
def test_a_row_of_types_says_what_each_column_is(tmp_path, head):
    *top, row = head.splitlines(keepends=True)
    rows = [row.format(k=k, pen=k % 3 + 1, age=20 + k, y=y) for k, y in enumerate(NORMAL)]
    (path := tmp_path / "t.sample").write_text("".join(top + rows))
    assert gpk.read_phenotypes(path, COHORT).to_dict("list") == {"y": list(NORMAL)}
    assert gpk.read_covariates(path, COHORT)[:2].to_dict("list") == {"pen": ["1", "2"], "age": [20, 21]}


def workbook(**sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


def test_a_workbook_is_read_from_the_sheet_that_lists_the_samples():
    herd = SimpleNamespace(samples=pd.DataFrame({"FID": "0", "IID": ["007", "Zoë 2", "840003123456789"]}))
    rows = [[], ["tag", "note", "y"], [7, 'a "b",\nc', 1.234], ["Zoë 2", None, None], [840003123456789, "d", 3]]
    found = gpk.read_phenotypes(workbook(notes=[["Weighed in May"]], data=rows), herd, ["y"])
    np.testing.assert_array_equal(found["y"], [1.234, np.nan, 3])
    with pytest.raises(gpk.InputError, match=r"several sheets \('may', 'june'\)"):
        gpk.read_phenotypes(workbook(may=rows, june=rows), herd)
    with pytest.raises(gpk.InputError, match="line 4, column 'y': '#DIV/0!'"):
        gpk.read_phenotypes(workbook(data=[*rows[:3], ["Zoë 2", None, "#DIV/0!"], rows[4]]), herd, ["y"])


@pytest.mark.parametrize(
    ("encoding", "pens"),
    [("utf-8", ["√", "±"]), ("cp1251", ["Пшеница озимая", "Ячмень яровой"]), ("utf-16", ["北", "南"])],
)
def test_encodings(encoding, pens):
    pd.DataFrame({"IID": IDS, "pen": pens * 100}).to_csv("t.csv", index=False, encoding=encoding)
    assert gpk.read_covariates("t.csv", COHORT)["pen"].tolist() == pens * 100


def test_a_code_among_the_covariates_of_candidates_is_no_measurement(small):
    geno, age = small.genotypes, np.arange(203) % 7 + 20.0
    model, coded = gpk.GBLUP().fit(geno, small.phenotypes, covariates=age), np.r_[-999, age[1:]]
    with pytest.raises(gpk.InputError, match="-999 in 1 rows"):
        model.predict(geno, coded)
    expected = model.predict(geno, np.r_[np.nan, age[1:]])
    pd.testing.assert_frame_equal(model.predict(geno, coded, missing_value=-999), expected)
