"""The file on its disk, and what scikit-learn's configuration needs of copies."""

import json
import os
import pickle
import stat

import numpy as np
import pandas as pd
import pytest
import safetensors
import sklearn
import torch
from sklearn.base import clone

import bayeskern as bk
from bayeskern import saving
from bayeskern.saving import file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.skipif(os.name != "posix", reason="other systems have no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_again_keeps_the_mode(mode, path):
    saving.dump(["old"], path)
    path.chmod(mode)
    saving.dump(["new"], path)
    assert (stat.S_IMODE(path.stat().st_mode), saving.load(path)) == (mode, ["new"])


def test_a_long_description_leaves_the_header(path, monkeypatch):
    monkeypatch.setattr(file, "MAX_HEADER", 50_000)
    X = pd.DataFrame({"text": [letter * 10_000 for letter in 'ab"é'] * 2, "x": np.arange(8.0)})
    (model := bk.GPRegressor(max_steps=0).fit(X, X.x)).save(path)
    assert int.from_bytes(path.read_bytes()[:8], "little") < 50_000
    np.testing.assert_array_equal(bk.load(path).predict(X), model.predict(X))


@pytest.mark.slow
def test_safetensors_opens_a_file_with_more_text_than_its_header_takes(path):
    text = '"' * 26_000_000  # escaped twice, each is four bytes
    saving.dump([text], path)
    with safetensors.safe_open(path, "pt") as opened:
        assert json.loads(opened.metadata()["bayeskern"])["format"] == 2
    assert saving.load(path) == [text]


def test_too_many_arrays_for_the_header_are_refused(path, monkeypatch):
    monkeypatch.setattr(file, "MAX_HEADER", 2000)
    with pytest.raises(ValueError, match=r"30 separate arrays.*Use pickle"):
        saving.dump(list(torch.arange(30)), path)
    assert not path.exists()


@pytest.mark.parametrize("way", ["clone", "save", "pickle"])
def test_copies_keep_metadata_requests(way, wave, path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = bk.GPRegressor(max_steps=0).set_fit_request(noise_variance="errors").fit(*wave)
        model.set_predict_request(return_std=True).save(path)
        twin = {"clone": clone(model), "save": bk.load(path), "pickle": pickle.loads(pickle.dumps(model))}[
            way
        ]
        model.set_fit_request(noise_variance=False)
        routing = twin.get_metadata_routing()
    assert routing.fit.requests["noise_variance"] == "errors"
    assert routing.predict.requests["return_std"] is True


def test_a_clone_keeps_set_output(wave):
    features = clone(bk.RandomFeatures(n_features=4).set_output(transform="pandas"))
    assert isinstance(features.fit_transform(wave[0]), pd.DataFrame)
