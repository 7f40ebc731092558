"""Test error on MNIST of the convolutional kernel network and wide learning, beside plain kernels."""

import time
from pathlib import Path

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC

import bayeskern as bk
import common
from bayeskern.kernels import ArcCosine, ConvolutionalKernelNetwork, WideArcCosine

RIDGE = 1e-3  # of the mean diagonal, for every kernel


def ridge(kernel, X, y, new):
    """Kernel ridge regression on each digit's indicator."""
    X, new = flat(X), flat(new)
    gram = kernel.gram(X)
    machine = KernelRidge(alpha=RIDGE * gram.diagonal().mean(), kernel="precomputed")
    return machine.fit(gram, np.eye(10)[y] - 0.1).predict(kernel.gram(new, X)).argmax(1)


def svm(kernel, X, y, new, options):
    """One kernel leaves no weights to learn. C is chosen by cross-validation on the training images."""
    model = bk.MKLClassifier([kernel], "Uniform", device=options.device, random_state=options.seed)
    return model.fit(X, y).predict(new)


def flat(images):
    return images.reshape(len(images), -1)


def methods(X, y, new, options):
    network, seed = ConvolutionalKernelNetwork().to(options.device), options.seed

    def wide(learning):
        kernel = WideArcCosine(learning, bounds=(0, 255), bias_variance=0).to(options.device)
        return ridge(kernel.trained_on(flat(X), random_state=seed), X, y, new)

    return {
        "RBF, SVC": lambda: SVC(C=10).fit(flat(X), y).predict(flat(new)),
        "arc-cosine, ridge": lambda: ridge(ArcCosine().to(options.device), X, y, new),
        "wide exact, ridge": lambda: wide("exact"),
        "wide approximate, ridge": lambda: wide("approximate"),
        "network unsupervised, SVM": lambda: svm(network, X, y, new, options),
        "network fine-tuned, SVM": lambda: svm(
            network.trained_on(X, y, random_state=seed), X, y, new, options
        ),
    }


if __name__ == "__main__":
    parser = common.parser(__doc__, threads=2)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the methods whose names contain this")
    parser.add_argument("--validate", action="store_true", help="score on a fifth of the training images")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not (path := Path(options.data) / "mnist.npz").exists():
        raise SystemExit(f"There is no mnist.npz in {options.data}; see docs/benchmarks/index.md.")
    with np.load(path) as data:
        X, y, new, new_y = (data[name] for name in ("X_train", "y_train", "X_test", "y_test"))
    if options.validate:
        held = np.arange(len(X)) % 5 == 0
        X, y, new, new_y = X[~held], y[~held], X[held], y[held]
    common.start(options, "scikit-learn")
    print(f"{len(X):,} images to train on, {len(new):,} to score. Times include training and prediction.")
    print(f"{'':28}{'error %':>8}{'seconds':>9}{'CPU seconds':>13}")
    for name, predict in methods(X, y, new, options).items():
        if options.only in name:
            wall, cpu = time.perf_counter(), time.process_time()
            error = 100 * np.mean(predict() != new_y)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{name:28}{error:8.2f}{wall:9.0f}{cpu:13.0f}", flush=True)
