import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from gpkernels.data import archive
from gpkernels.data.call_coding import CallCoding
from gpkernels.models.clustered import ClusteredPredictor
from gpkernels.models.registry import STORED
from gpkernels.models.rescaled import rescale
from tests.support import read_tsv

# Fitted to a simulated cohort and saved in format 1. Users keep such files, so never write those again.
FORMAT_1 = Path(__file__).parent / "format1/gblup.model"


def predictions(model):
    covariates = pd.DataFrame({"sex": ["F", "M", "M"], "age": [1, 2, 6]})
    return model.predict(np.arange(72).reshape(3, 24) * 7 % 11 % 3, covariates).drop(columns="coverage")


def test_a_format_1_file_still_predicts_the_same():
    expected = read_tsv(FORMAT_1.with_suffix(".pred.tsv"))
    pd.testing.assert_frame_equal(predictions(gpk.load_model(FORMAT_1)), expected, atol=1e-5)


@pytest.mark.parametrize("stored_as", [*sorted(set(STORED) - {"encoding", "call-coding"}), "axes"])
def test_every_stored_kind_in_format_1_gives_its_pinned_values(stored_as):
    # RandomState, whose stream NumPy has frozen.
    x = np.random.RandomState(1).binomial(2, np.linspace(0.1, 0.9, 6)[:, None], (6, 24))
    if stored_as == "axes":
        found, pinned = gpk.load_pca(FORMAT_1.with_name("axes.pca")).project(x), "axes.eigenvec"
    else:
        model, pinned = gpk.load_model(FORMAT_1.with_stem(stored_as)), f"{stored_as}.pred.tsv"
        assert [predictor.stored_as for predictor in model.predictors.values()] == [stored_as]
        found = model.predict(x, pd.DataFrame({"sex": ["F", "M"] * 3, "age": range(1, 7)}))
        assert found.pop("coverage").eq(1).all() and model.coding.values is None
    pd.testing.assert_frame_equal(found, read_tsv(FORMAT_1.with_name(pinned)), atol=1e-5, check_dtype=False)


def test_saving_keeps_the_model_and_no_training_data(small, tmp_path):
    model = gpk.GBLUP().fit(small.genotypes, small.phenotypes, covariates=small.covariates[["sex"]])
    model.save(tmp_path / "m.model")
    again = gpk.load_model(tmp_path / "m.model")
    assert again.summary == model.summary and again.effects.equals(model.effects)
    assert again.predict(small.genotypes).equals(model.predict(small.genotypes))
    assert b"id203" not in (tmp_path / "m.model").read_bytes()
    with np.load(tmp_path / "m.model", allow_pickle=False) as arrays:
        assert not any(203 in array.shape for array in arrays.values())


def test_damage_is_refused_or_harmless(tmp_path):
    whole, path, refused = FORMAT_1.read_bytes(), tmp_path / "damaged.model", 0
    effects = gpk.load_model(FORMAT_1).effects
    flipped = [whole[:k] + bytes([whole[k] ^ 0x5A]) + whole[k + 1 :] for k in range(0, len(whole), 29)]
    for content in [b"", b"IID\ty\n", pickle.dumps({}), whole[:100], whole[:-30], *flipped]:
        path.write_bytes(content)
        try:
            assert gpk.load_model(path).effects.equals(effects)
        except gpk.InputError as error:
            assert "damaged.model" in str(error)
            refused += 1
    assert refused > len(flipped) / 2


def test_other_kinds_and_later_formats_are_named(tmp_path, monkeypatch):
    archive.write_archive(tmp_path / "other", "pca", {})
    with pytest.raises(gpk.InputError, match="is a pca file"):
        gpk.load_model(tmp_path / "other")
    with monkeypatch.context() as patch:
        patch.setitem(archive.FORMAT_VERSIONS, "model", 99)
        archive.write_archive(tmp_path / "later", "model", {})
    with pytest.raises(gpk.InputError, match="Upgrade"):
        gpk.load_model(tmp_path / "later")


def test_training_genotypes_are_written_only_when_asked_for(tmp_path):
    kernel, path = gpk.load_model(FORMAT_1.with_stem("kernel-machine")), tmp_path / "m.model"
    ((trait, machine),) = kernel.predictors.items()
    rescaled = rescale(machine, 0.5, None)
    clustered = ClusteredPredictor(None, machine.encoding, [rescaled], np.zeros(1), np.empty((1, 0)), None)
    for predictor in (machine, rescaled, clustered):
        with pytest.raises(gpk.InputError, match="with_genotypes=True"):
            replace(kernel, predictors={trait: predictor}).save(path)
    assert not path.exists() and not gpk.load_model(FORMAT_1).holds_genotypes
    kernel.save(path, with_genotypes=True)
    assert predictions(gpk.load_model(path)).equals(predictions(kernel))


def test_format_2_keeps_the_coding_and_the_coverage():
    model = gpk.load_model(FORMAT_1.parents[1] / "format2/gblup.model")
    assert model.coding == CallCoding(None, True, 7, True) and set(model.coverage.values()) == {0.9}
    pd.testing.assert_frame_equal(predictions(model), read_tsv(FORMAT_1.with_suffix(".pred.tsv")), atol=1e-5)


@pytest.mark.parametrize("name", ["trees", "linear-score", "rescaled"])
def test_a_format_3_file_still_predicts_the_same(name):
    pinned = FORMAT_1.parents[1] / f"format3/{name}.model"
    expected = read_tsv(pinned.with_suffix(".pred.tsv"))
    pd.testing.assert_frame_equal(predictions(gpk.load_model(pinned)), expected, atol=1e-5)
