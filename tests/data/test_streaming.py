import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import small
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import bayeskern as bk
from bayeskern.data.reader import view_table
from bayeskern.data.table import SAMPLE_ROWS
from bayeskern.kernels import RBF, Linear
from bayeskern.training.batches import Minibatches, standing_for_all

pytestmark = pytest.mark.filterwarnings("error")

LAYOUTS = {
    "C": lambda X: X,
    "Fortran": np.asfortranarray,
    **{name: lambda X, name=name: X.astype(name) for name in ("f2", "f4", "i1", "i8", "u1", "u2", "u8")},
}


@pytest.fixture
def mapped(tmp_path):
    """Turns an array into a read-only memory map."""

    def through_a_file(array):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", array)
        return np.load(path, mmap_mode="r")

    return through_a_file


@pytest.fixture
def counts(rng):
    """Whole numbers, which every dtype holds exactly."""
    X = rng.integers(100, size=(200, 3)).astype(float)
    return X, np.sin(X[:, 0] / 20) + 0.1 * rng.normal(size=200)


def outputs(model, X):
    return model.predict(X, return_std=True) if is_regressor(model) else model.predict_proba(X)


def test_a_memory_map_gives_the_same_model_as_the_array(model, data, mapped):
    X, y = data[0].astype("f4"), data[1]
    model.set_params(batch_size=32, max_steps=10)
    expected = outputs(clone(model).fit(X.astype(float), y), X.astype(float))
    assert_array_equal(outputs(model.fit(mapped(X), mapped(y)), mapped(X)), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dtypes_orders_and_slices_are_read_in_place(layout, counts, mapped):
    X, y = counts
    model = small("gp-sparse").set_params(batch_size=32, max_steps=5)
    view = mapped(LAYOUTS[layout](X))[10::2, :2]
    assert np.shares_memory(view_table(view).values.numpy(), view)
    expected = outputs(clone(model).fit(X[10::2, :2].copy(), y[10::2]), X[10::2, :2].copy())
    assert_array_equal(outputs(model.fit(view, y[10::2]), view), expected)


def test_layouts_that_torch_cannot_view_are_copied(counts, mapped):
    X, y = counts
    model = small("gp-binary").set_params(max_steps=5)
    labels = (y > 0).astype(int)
    expected = outputs(clone(model).fit(X, labels), X)
    for other in (mapped(X[::-1])[::-1], mapped(X.astype(">f8"))):
        assert_array_equal(outputs(model.fit(other, labels.astype(">i4")), other), expected)


def test_a_fitted_model_does_not_follow_changes_to_the_arrays(model, data):
    X, y = data
    new = X.copy()
    expected = outputs(model.set_params(max_steps=2).fit(X, y), new)
    X[:], y[:] = 0, y[0]
    assert_array_equal(outputs(pickle.loads(pickle.dumps(model)), new), expected)


def test_a_module_that_writes_to_its_input_cannot_reach_the_array(wave):
    X, y = wave
    before = X.copy()
    kernel = RBF().warp(torch.nn.ReLU(inplace=True))
    bk.GPRegressor(kernel, inference="sparse", n_inducing=80, max_steps=0).fit(X, y).predict(X)
    assert_array_equal(X, before)


class LargestTensor(TorchDispatchMode):
    """Notes the most bytes that any one operation allocates."""

    size = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        given, made = (
            {
                t.untyped_storage().data_ptr(): t.untyped_storage().nbytes()
                for t in tensors
                if torch.is_tensor(t)
            }
            for tensors in (tree_leaves((args, kwargs)), tree_leaves(result))
        )
        self.size = max([self.size, *(size for address, size in made.items() if address not in given)])
        return result


@pytest.mark.parametrize(
    "name", ["gp-features", pytest.param("mkl-binary", marks=pytest.mark.slow), "deep", "deep-inducing"]
)
def test_a_large_map_is_neither_copied_nor_kept(name, rng, mapped, monkeypatch):
    monkeypatch.setattr("bayeskern.training.run.GRACE", 0)  # no closing pass
    X = mapped(rng.standard_normal((12 * SAMPLE_ROWS, 16), dtype="f4"))
    model = small(name).set_params(max_steps=2, max_time=1e-3)
    y = X[:, 0] if is_regressor(model) else X[:, 0] > 0
    with LargestTensor():
        clone(model).fit(X[:50], y[:50])  # or imports would be counted
    tracemalloc.start()
    with LargestTensor() as largest:
        model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(largest.size, peak) < X.nbytes / 3
    assert len(pickle.dumps(model)) < X.nbytes / 20


def test_prediction_reads_a_map_a_chunk_at_a_time(rng, mapped):
    X = mapped(rng.standard_normal((40_000, 64), dtype="f4"))
    model = small("gp-sparse").fit(X[:100], X[:100, 0])
    with LargestTensor() as largest:
        mean = model.predict(X)
    assert largest.size < X.nbytes / 3
    assert_allclose(mean[-5:], model.predict(np.array(X[-5:], float)))


def test_a_fault_deep_in_a_large_table_is_located(mapped):
    X = np.ones((300_000, 3), "f4")
    X[250_001, 2] = np.inf
    with pytest.raises(ValueError, match="infinity in column 2, first at row 250001"):
        bk.GPRegressor().fit(mapped(X), X[:, 0])


def test_the_sample_spans_every_range_and_category(rng):
    rows = 10 * SAMPLE_ROWS
    frame = pd.DataFrame({"x": rng.normal(size=rows), "rare": 0.0, "kind": "common"})
    frame.loc[123_457, "rare"] = 1.0
    frame.loc[range(1, 9), "kind"] = list("abcdefgh")
    table = view_table(frame)
    sample = frame.iloc[table.sample(rng).numpy()]
    assert SAMPLE_ROWS <= len(sample) <= SAMPLE_ROWS + 15
    assert (sample.x.min(), sample.x.max()) == (frame.x.min(), frame.x.max())
    assert sample.rare.max() == 1 and sample.kind.nunique() == 9
    assert sample.x.std() == pytest.approx(1, abs=0.02)


def test_a_class_that_appears_only_at_the_end_is_found(rng):
    X, y = rng.normal(size=(600_000, 1)), np.tile(["a", "b"], 300_000)
    y[-1] = "c"
    model = bk.DeepGPClassifier(n_features=4, hidden=(), max_steps=0).fit(X, y)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert_array_equal(model.to_tensors(X, y)[1][-3:], [1, 0, 2])


@pytest.mark.parametrize(("rows", "size"), [(10, 1), (10, 3), (1025, 1024), (1000, 64), (4096, 1024)])
def test_an_epoch_sees_each_row_once_in_batches_of_two_sizes(rows, size):
    y = torch.arange(rows)
    batches = Minibatches(y[:, None].int(), y, size)
    epochs = [[next(batches) for _ in range(-(-rows // size))] for _ in range(2)]
    for epoch in epochs:
        assert all(x.dtype == torch.float64 and x[:, 0].equal(own.double()) for x, own in epoch)
        assert torch.cat([own for _, own in epoch]).sort().values.equal(y)
    sizes = {len(x) for epoch in epochs for x, _ in epoch}
    assert max(sizes) <= min(size, min(sizes) + 1)
    assert not torch.cat([own for _, own in epochs[0]]).equal(torch.cat([own for _, own in epochs[1]]))


@pytest.mark.parametrize("rows", [1000, 10_000, 30_000])
def test_a_sample_or_repeats_stand_for_the_whole_sorted_table(rows):
    y = torch.arange(10_000.0)
    batches = list(standing_for_all(y[:, None], y, 256, rows))
    assert sum(len(own) for _, own, _ in batches) == pytest.approx(rows, abs=256)
    total = sum(scale * float(own.sum()) for _, own, scale in batches)
    assert total == pytest.approx(float(y.sum()), rel=1e-3)


@pytest.mark.parametrize("max_time", [None, 1e-3])
def test_a_large_linear_fit_has_the_closed_form_variance(max_time, rng, monkeypatch):
    """Whether the closing pass takes all the rows or a sample, the posterior is that of all of them."""
    ticks = itertools.count(step=0.02)  # a pass over 4,096 rows seems to take so long
    monkeypatch.setattr("bayeskern.workers.Team.now", lambda _: next(ticks))
    x = np.sort(rng.normal(size=4 * SAMPLE_ROWS))[:, None]
    y = 2 * x[:, 0] + rng.normal(size=len(x))
    settings = {"inference": "features", "noise_variance": bk.fixed(1.0), "mean": "zero", "max_steps": 0}
    model = bk.GPRegressor(Linear(centre=0.0), **settings, max_time=max_time, random_state=0).fit(x, y)
    mean, deviation = model.predict([[1.0]], return_std=True, noise=False)
    assert mean == pytest.approx(2, abs=0.02)
    assert deviation**2 == pytest.approx(
        1 / np.square(x).sum() + 1e-6 * float(model.kernel_.diag([[1.0]]).detach()), rel=0.02
    )


@pytest.mark.cuda
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_map_trains_on_a_gpu_in_any_dtype(layout, counts, mapped):
    X, y = counts
    model = small("gp-sparse").set_params(batch_size=32, device="cuda")
    view = mapped(LAYOUTS[layout](X))[::2]
    expected = outputs(clone(model).fit(X[::2].copy(), y[::2]), X[::2].copy())
    assert_allclose(outputs(model.fit(view, y[::2]), view), expected, atol=1e-6)
