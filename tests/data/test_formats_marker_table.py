import gzip
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpkernels as gpk
from gpkernels.data import scratch

nan = np.nan
CLEAN = "id,a,b,c\n007,0,1,2\nNA,2,NA,0.5\n"
SAVED = {
    "clean": CLEAN,
    "tabs, an empty cell, no final newline": "id\ta\tb\tc\n007\t0\t1\t2\nNA\t2\t\t0.5",
    "spreadsheet": "\ufeffid;a;b;c;;\r\n007;0;1;2;;\r\n;;;;;\r\nNA;2;#N/A;0,5;;\r\n",
    "aligned": " id  a b\tc\n007  0 1 2 \n NA  2 . .5\n",
    "write.csv": '"","a","b","c"\n"007",0,1,2\n"NA",2,NA,0.5\n',
    "write.table": '"a" "b" "c"\n"007" 0 1 2\n"NA" 2 NA 0.5\n',
    "write.table with commas": '"a","b","c"\n"007",0,1,2\n"NA",2,NA,0.5\n',
    "row numbers": '"","IID","a","b","c"\n"1","007",0,1,2\n"2","NA",2,NA,0.5\n',
    "quoted values": 'id,a,b,c\n007,"0","1","2"\nNA,"2","","0.5"\n',
    "a delimiter after each row": "id,a,b,c\n007,0,1,2,\nNA,2,NA,0.5,\n",
    "PLINK's .raw": "FID IID PAT MAT SEX PHENOTYPE a b c\nf 007 0 0 1 -9 0 1 2\nf NA 0 0 2 -9 2 NA 0.5\n",
    "centred": "id,a,b,c\n007,-1,0,+1\nNA,1,NA,-5e-1\n",
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")

    def read(content, name="x.csv", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return gpk.read_marker_table(folder / name, **options)

    return read


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_genotypes(read, way):
    for geno in read(SAVED[way]), read(gzip.compress(SAVED[way].encode()), "x.csv.gz"):
        np.testing.assert_array_equal(geno.to_numpy(), [[0, 1, 2], [2, nan, 0.5]])
        assert list(geno.samples["IID"]) == ["007", "NA"] and list(geno.variants["ID"]) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("content", "ids", "markers"),
    [
        ("x 2 0 1\ny 0 0 1\n", ["x", "y"], ["1", "2", "3"]),
        ("id,0,1,2\nx,2,0,1\ny,0,0,1\n", ["x", "y"], ["0", "1", "2"]),
        ('"","line","a","b","c"\n"1","x, ""1""",2,0,1\n"2","y 2",0,0,1\n', ['x, "1"', "y 2"], ["a", "b", "c"]),
        (",a,b;c,a\n1,2,0,1\n2,0,0,1\n", ["1", "2"], ["a", "b;c", "a"]),
    ],
)
def test_ids_and_names_are_told_from_genotypes(read, content, ids, markers):
    geno = read(content)
    assert list(geno.samples["IID"]) == ids and list(geno.variants["ID"]) == markers and geno.hard_calls
    np.testing.assert_array_equal(geno.to_numpy(), [[2, 0, 1], [0, 0, 1]])


@pytest.mark.parametrize(("coding", "counts"), [("0/1/2", [0, 1]), ("-1/0/1", [1, 2]), ("0/1", [0, 2])])
def test_zeros_and_ones_need_their_coding(read, coding, counts):
    with pytest.raises(gpk.InputError, match="--marker-coding"):
        read("id,a,b\nx,0,1\n")
    np.testing.assert_array_equal(read("id,a,b\nx,0,1\n", coding=coding).to_numpy(), [counts])


@pytest.mark.parametrize("fraction", [0, 0.25])
def test_a_table_of_many_blocks_is_transposed(read, monkeypatch, fraction):
    monkeypatch.setattr(scratch, "BLOCK_VALUES", 2000)
    counts = np.random.default_rng(0).choice([0, 1, 2, nan], (19, 700))
    counts[-1, -1] = fraction
    geno = read(pd.DataFrame(counts - 1).to_csv())
    assert geno.hard_calls == (not fraction)
    np.testing.assert_array_equal(geno.to_numpy(), counts)


REFUSED = {
    "'1.2x' at marker 'b' on line 2": CLEAN.replace(",1,", ",1.2x,"),
    "'-9' at marker 'b' on line 3": CLEAN.replace(",NA", ",-9"),
    "'AG' at marker '3' on line 1": "x,0,0,AG\ny,2,1,0\n",
    "both '-1' at marker 'b' on line 3 and '2'": CLEAN.replace(",NA", ",-1"),
    "line 3: found 2 values": CLEAN[:-5],
    "line 4: found 4 values": CLEAN + "z,0,0,0,0\n",
    "line 4: the sample has no ID": CLEAN + ",0,0,0\n",
    "'007' of family '0' appears twice": CLEAN + "007,0,0,0\n",
    "first column holds genotypes": "a,b\n" + "0,2\n1,1\n" * 2,
    "a column with no name": "id,a,\nx,2,1\n",
    "every genotype is missing": "id,a\nx,NA\n",
    "no samples": "id,a,b\n",
    "no markers": "id\nx\n",
    "is empty": "\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(read, message):
    with pytest.raises(gpk.InputError, match=message):
        read(REFUSED[message])


def test_a_cut_gzip_and_a_wrong_coding_are_refused(read):
    with pytest.raises(gpk.InputError, match="Cannot read"):
        read(gzip.compress(CLEAN.encode())[:-8], "x.csv.gz")
    with pytest.raises(gpk.InputError, match=r"'2' at marker .* outside --marker-coding -1/0/1"):
        read(CLEAN, coding="-1/0/1")


EDITS = st.tuples(st.integers(0, 70), st.integers(0, 9), st.text('\t\n\r\0 ,;".-0129e#é', max_size=4))


@settings(max_examples=200)
@given(st.sampled_from(list(SAVED.values())), st.lists(EDITS, min_size=1, max_size=3))
def test_a_mangled_table_is_read_or_refused(read, text, edits):
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    with suppress(gpk.InputError):
        geno = read(text)
        calls = geno.stream.source.rows(geno.stream.index)
        assert len(calls) == len(geno.variants) and (geno.hard_calls or not np.any((calls < 0) | (calls > 2)))


def test_a_spreadsheets_unicode_text_is_read(read):
    np.testing.assert_array_equal(read(CLEAN.encode("utf-16")).to_numpy(), [[0, 1, 2], [2, nan, 0.5]])
