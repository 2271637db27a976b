import csv
import subprocess
import sys

import pandas as pd
import pytest

from gpkernels.data.outputs import staged, write_table
from gpkernels.errors import InputError


def test_scratch_of_a_killed_run_is_cleared_but_not_that_of_a_live_one(tmp_path):
    killed = "import os; from gpkernels.data.outputs import staged\nwith staged('old'): os._exit(0)"
    subprocess.run([sys.executable, "-c", killed], cwd=tmp_path, check=True)
    [left] = tmp_path.iterdir()
    with staged(tmp_path / "first") as first, staged(tmp_path / "second"):
        assert first.parent.exists() and not left.exists()
    assert not list(tmp_path.iterdir())


def test_any_name_reads_back(tmp_path):
    names = ['"Red" Fife', "a\tb", "two\nlines", "c\rd", 'e"', "plain"]
    write_table(tmp_path / "t", pd.DataFrame({'name "x"': names, "y": range(6)}))
    with open(tmp_path / "t", newline="") as file:
        assert list(csv.reader(file, "excel-tab")) == [['name "x"', "y"], *([n, str(k)] for k, n in enumerate(names))]


def test_a_sidecar_is_never_quoted(tmp_path):
    write_table(tmp_path / "t", pd.DataFrame({"IID": ['a"b']}), header=False)
    assert (tmp_path / "t").read_text() == 'a"b\n'
    with pytest.raises(InputError, match="tab or line break"):
        write_table(tmp_path / "t", pd.DataFrame({"IID": ["a\tb"]}), header=False)
