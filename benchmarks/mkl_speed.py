"""From 57 precomputed matrices on 1,500 rows of spambase to a fitted predictor, beside MKLpy and himalaya."""

import numpy as np
import torch
from himalaya.backend import set_backend
from himalaya.kernel_ridge import MultipleKernelRidgeCV
from MKLpy.algorithms import CKA, EasyMKL
from sklearn.svm import SVC

import bayeskern as bk
import common

TRAIN, TEST = 1500, 1000
C = 10.0


class Task:
    """One RBF kernel for each standardised column. The first rows train."""

    def __init__(self, data, device):
        X, y = common.load(data, "spambase")
        X = X.sample(TRAIN + TEST, random_state=0)
        self.y, self.y_test = np.split(2.0 * y[X.index].to_numpy() - 1, [TRAIN])
        columns = ((X - X[:TRAIN].mean()) / X[:TRAIN].std()).to_numpy().T
        self.grams = [np.exp(-np.square(x[:, None] - x) / 2) for x in columns]
        self.train = np.array([gram[:TRAIN, :TRAIN] for gram in self.grams])
        self.test = np.array([gram[TRAIN:, :TRAIN] for gram in self.grams])
        self.single = self.train.astype(np.float32)
        self.device = device

    # Each of these fits, and returns a function for the test rows' predictions.

    def ours(self, estimator, strategy, **settings):
        kernels, rows = (
            [bk.kernels.Precomputed(gram) for gram in self.grams],
            np.arange(TRAIN + TEST)[:, None],
        )
        model = estimator(kernels, strategy, device=self.device, verbose=False, **settings)
        model.fit(rows[:TRAIN], self.y)
        return lambda: model.predict(rows[TRAIN:])

    def mklpy(self, algorithm):
        model = algorithm(learner=SVC(C=C)).fit(list(torch.from_numpy(self.train)), torch.from_numpy(self.y))
        return lambda: np.asarray(model.predict(list(torch.from_numpy(self.test))))

    def himalaya(self):
        set_backend("torch")  # with float32, its fastest setting on a CPU
        search = {"n_iter": 20, "alphas": np.logspace(-3, 2, 6), "progress_bar": False}
        model = MultipleKernelRidgeCV("precomputed", solver_params=search, fit_intercept=True, random_state=0)
        model.fit(self.single, self.y.astype(np.float32))
        return lambda: np.asarray(model.predict(self.test.astype(np.float32)))

    def compare(self, title, ours, peer, repeats):
        fitted = {}
        work = {"ours": lambda: fitted.update(ours=ours()), "peer": lambda: fitted.update(peer=peer())}
        seconds = common.median_seconds(work, repeats)
        cells = [
            f"{seconds['ours']:.2f} s",
            f"{seconds['peer']:.2f} s",
            f"{seconds['peer'] / seconds['ours']:.1f}",
        ]
        for predictions in (fitted[side]() for side in work):
            wrong, squares = np.sign(predictions) != self.y_test, np.square(predictions - self.y_test)
            cells.append(f"{squares.mean():.3f}" if "himalaya" in title else f"{wrong.mean():.1%}")
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=torch.get_num_threads())
    parser.add_argument("--data", required=True, help="the folder of data sets")
    options = parser.parse_args()
    common.start(options, "MKLpy", "himalaya")
    task = Task(options.data, options.device)
    print(
        "| strategy, peer | ours | peer | times as fast | our test error | the peer's |\n"
        + "| --- " * 6
        + "|"
    )
    task.compare(
        "EasyMKL, MKLpy", lambda: task.ours(bk.MKLClassifier, "EasyMKL", C=C), lambda: task.mklpy(EasyMKL), 9
    )
    task.compare("L2KRR, himalaya", lambda: task.ours(bk.MKLRegressor, "L2KRR"), task.himalaya, 3)
    task.compare(
        "Alignment, MKLpy", lambda: task.ours(bk.MKLClassifier, "Alignment", C=C), lambda: task.mklpy(CKA), 0
    )
