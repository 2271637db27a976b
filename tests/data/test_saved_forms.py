"""Tables and lists as spreadsheets, R, pandas and PowerShell save them."""

import io
import logging
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from gpkernels.data.filters import listed_samples
from gpkernels.data.regions import parse_regions
from gpkernels.data.traits import code_trait

LINES = ["Chinese Spring", "Apache", "Apache 2", "Zoë"]
NUMBERS = [str(k) for k in range(1, 21)]


def cohort(ids):
    return SimpleNamespace(samples=pd.DataFrame({"FID": "0", "IID": ids}))


def table(header, row):
    return "\n".join([header, *(row.format(k=k, back=21 - k) for k in range(1, 21))]) + "\n"


def workbook():
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return content.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "saved.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "saved.txt"

    return save


FORMS = {
    "write.table": '"line" "y"\n"1" "Chinese Spring" 1.5\n"2" "Apache" 2\n"3" "Apache 2" NA\n"4" "Zoë" 4\n',
    "write.table, IDs as row names": '"y"\n"Chinese Spring" 1.5\n"Apache" 2\n"Zoë" 4\n',
    "write.csv2": '"";"line";"y"\n"1";"Chinese Spring";1,5\n"2";"Apache";2\n"3";"Zoë";4\n',
    "write.csv twice": "X,IID,y\n1,Chinese Spring,1.5\n2,Apache,2\n3,Zoë,4\n",
    "write.csv twice, with row names": ",X,line,y\n1,1,Chinese Spring,1.5\n2,2,Apache,2\n3,3,Zoë,4\n",
    "to_csv twice": "Unnamed: 0,line,y\n0,Chinese Spring,1.5\n1,Apache,2\n2,Zoë,4\n",
    "Export-Csv": '#TYPE System.Object\r\n"line","y"\r\n"Chinese Spring","1.5"\r\n"Apache","2"\r\n"Zoë","4"\r\n',
    "sep=": "sep=;\nline;y\nChinese Spring;1,5\nApache;2\nZoë;4\n",
    "wrapped heading": '"Line\nname",y\nChinese Spring,1.5\nApache,2\nZoë,4\n',
    "two files joined": "\ufeffline\ty\nChinese Spring\t1.5\n\ufeffApache\t2\nZoë\t4\n",
    "GenStat's missing value": "line,y\nChinese Spring,1.5\nApache,2\nApache 2,*\nZoë,4\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_programs_forms_give_the_same_values(saved, form, caplog):
    found = gpk.read_phenotypes(saved(FORMS[form]), cohort(LINES))
    assert list(found) == ["y"] and not caplog.text
    np.testing.assert_array_equal(found["y"], [1.5, 2, np.nan, 4])


def test_a_note_of_two_lines_is_one_cell_and_later_lines_keep_their_numbers(saved):
    text = 'IID,note,y\nApache,"lodged,\nZoë,too",2\nZoë,,{}\n'
    assert gpk.read_phenotypes(saved(text.format(4)), cohort(LINES))["y"].dropna().tolist() == [2, 4]
    with pytest.raises(gpk.InputError, match="line 4"):
        gpk.read_phenotypes(saved(text.format("4x")), cohort(LINES))


def test_traits_named_by_year(saved):
    found = gpk.read_phenotypes(saved("Line,2023,2024\nApache,1,2\nZoë,3,4\n"), cohort(LINES))
    assert found.dropna().to_dict("list") == {"2023": [1, 3], "2024": [2, 4]}


def test_a_trait_whose_values_are_also_ids(saved):
    found = gpk.read_phenotypes(saved(table("cow,rank,y", "{k},{back},0.5")), cohort(NUMBERS), ["rank"])
    assert found["rank"].tolist() == list(range(20, 0, -1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(), "not text.*a workbook in .xlsx"),
        ("IID,y\n", "no rows of samples"),
        ('IID,note,y\n1,"late,2\n2,,3\n', "line 2: a quote is not closed"),
        (table("plot,line,y", "{k},{back},0.5"), "columns 1 and 2 both hold genotyped IDs"),
        (table(",X,line,y", "{k},{k},{back},0.5"), "columns . and 3 both hold genotyped IDs"),
        (table("plot,rep,line,y", "{k},1,{back},0.5"), "columns 1 and 3 both hold genotyped IDs"),
        ("IID;milk\n1;7.850\n2;950\n", "line 2, column 'milk': '7.850' may have a decimal point or a thousands"),
        ("IID;milk;fat\n1;7.850;3,9\n2;9.100;4\n", "'7.850' may have a decimal point or a thousands"),
        ("IID;milk\n1;7\xa0850\n2;9\xa0100\n", "line 2, column 'milk'.* is not a number"),
        ("IID,fat\n1,4%\n2,5%\n", "'4%' is not a number"),
        ("IID,herd\n1,a\n2,#REF!\n", "line 3, column 'herd': '#REF!' is a spreadsheet's error"),
        ("IID,a,b\n1,1,2\n2,4\n3,1,2\n", "line 3: found 2 fields, expected 3"),
        ("IID,a\n1,1\n2\n3,1\n", "line 3: found 1 fields, expected 2"),
        ("FID\tIID\ta\n0\t1\t1.5\n2\t2.5\n0\t3\t1.5\n", "line 3: found 2 fields, expected 3"),
        ("IID,,b\n1,1,2\n2,3,4\n", "column 2 has values but no name"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_refusals(saved, content, message):
    with pytest.raises(gpk.InputError, match=f"saved.txt.*{message}"):
        gpk.read_covariates(saved(content), cohort(NUMBERS))


def test_labels_that_look_the_same_are_one_level(saved):
    found = gpk.read_covariates(saved("IID,herd\n1,La Fée\n2,La\xa0Fe\u0301e\n"), cohort(["1", "2"]))
    assert found["herd"].tolist() == ["La Fée"] * 2


def test_a_disease_that_sorts_before_its_controls_is_the_case():
    assert code_trait(pd.Series(["AD", "Control", "AD"], name="y")).values.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Chinese Spring\nApache 2\n", [0, 2]),
        ("Line name\r\nApache 2\r\nZoë\r\n", [2, 3]),
        ('"","x"\n"1","Apache 2"\n"2","Zoë"\n', [2, 3]),
        ("#FID\tIID\n", []),
    ],
)
def test_lists_of_names_with_spaces(saved, content, expected):
    assert np.flatnonzero(listed_samples(cohort(LINES).samples, saved(content))).tolist() == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"x"\n"1" "3"\n"2" "rs7"\n', ["3", "rs7"]),
        (",ID\n0,3\n1,rs7\n", ["3", "rs7"]),
        ("1 3\n2 rs7\n", ["3", "rs7"]),
        ("1 2 3\n", ["1", "2", "3"]),
        ("1\n2\n", ["1", "2"]),
        ("Xgwm 2\r\n1;rs7\r\n", ["Xgwm 2", "1;rs7"]),
        ("CHROM\tPOS\tID\n", []),
    ],
)
def test_variant_lists(saved, content, expected):
    names = ["1", "2", "3", "rs7", "Xgwm 2", "1;rs7"]
    geno = gpk.Genotypes.from_matrix(pd.DataFrame(np.eye(6), columns=names))
    left = gpk.filter_genotypes(geno, exclude=saved(content)).variants["ID"]
    assert [name for name in names if name not in set(left)] == expected


def test_listed_ids_that_match_nothing_are_counted(saved, caplog):
    geno = gpk.Genotypes.from_matrix(pd.DataFrame(np.eye(2), ["a", "b"], ["AX-1", "AX-2"]))
    with caplog.at_level(logging.INFO, "gpkernels"):
        gpk.filter_genotypes(geno, extract=saved("AX-1\nAX.2\n"))
        gpk.filter_genotypes(geno, keep=saved("a\nc\n"))
    assert "1 of its 2 lines name no variant ('AX.2')" in caplog.text
    assert "1 of its 2 samples are not in the genotypes" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        '"chr","start","end"\n6,2.5e+07,3.5e+07\n',
        "\ufeffChromosome;Start;End;Name\r\nchr6;25000000;35000000;MHC, extended\r\n;;;\r\n",
        'CHR\tBP1\tBP2\n"6"\t25000000\t35000000\n',
    ],
)
def test_region_files(saved, content):
    assert parse_regions(saved(content)) == [("6", 25_000_000, 35_000_000)]


@pytest.mark.parametrize(
    "content",
    [
        "6 25,000,000 35,000,000\n",
        "6;25,5;35,5\n",
        "6,,25000000,35000000\n",
        '"chr" "start" "end"\n"1" 6 25000000 35000000\n',
        '"","chr","start","end"\n"1",6,25000000,35000000\n',
    ],
)
def test_region_files_that_could_be_misread(saved, content):
    with pytest.raises(gpk.InputError, match="row"):
        parse_regions(saved(content))
