import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import gpkernels as gpk
from gpkernels import sklearn

MANUAL = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), names)
    scored = gpk.read_pgs("score.txt.gz").predict(names["geno"])["prediction"]
    np.testing.assert_allclose(scored - names["constant"], names["model"].fitted["genetic_value"], atol=1e-4)


def test_every_public_name_is_described():
    assert not [name for name in [*gpk.__all__, *sklearn.__all__] if not re.search(rf"`{name}[`(]", MANUAL)]


def test_warnings_are_seen_without_configuring_logging():
    code = "import gpkernels, numpy; gpkernels.Genotypes.from_matrix(numpy.tri(40))"
    assert "heterozygote" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
