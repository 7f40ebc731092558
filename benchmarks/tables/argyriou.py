"""Argyriou et al. (2006): MNIST test error %, with Gaussian widths from a range or from a grid

Ten draws of 500 training images, each tested on 1,000 from the test set. The kernels are exp(−δ²/σ²) on raw
pixels with σ from 75 to 25,000. The grid has ten evenly spaced widths; with two widths, one for each half of
the image, it has 5 × 5. The machine is ridge regression on ±1, with a ridge of 10⁻⁷.
"""

from itertools import product
from pathlib import Path

import numpy as np

import bayeskern as bk
from bayeskern.kernels import RBF
from bayeskern.strategies import DCProgramming
from tables import Row

PUBLISHED = {  # the two classes, then DC programming and the grid for one width and for two
    "odd against even": ([1, 3, 5, 7, 9], [0, 2, 4, 6, 8], 6.5, 18.0, 5.8, 15.8),
    "3 against 8": ([3], [8], 3.7, 6.9, 2.7, 6.5),
    "4 against 7": ([4], [7], 2.7, 4.2, 1.8, 3.9),
}
RANGE = (75 / 2**0.5, 25_000 / 2**0.5)  # an RBF kernel's lengthscale is σ/√2
LEFT, RIGHT = (half.ravel().tolist() for half in np.hsplit(np.arange(784).reshape(28, 28), 2))


def methods():
    pairs = product(np.linspace(*RANGE, 5), repeat=2)
    return {
        "DC, one width": (None, DCProgramming(RANGE)),
        "grid, one width": ([RBF(width) for width in np.linspace(*RANGE, 10)], "SimpleMKL"),
        "DC, two widths": (None, DCProgramming(RANGE, [LEFT, RIGHT])),
        "grid, two widths": ([RBF(a).on(LEFT) * RBF(b).on(RIGHT) for a, b in pairs], "SimpleMKL"),
    }


def draw(images, part, positive, negative, size, rng):
    X, digits = images[f"X_{part}"], images[f"y_{part}"]
    chosen = rng.choice(np.flatnonzero(np.isin(digits, positive + negative)), size, replace=False)
    return X[chosen].reshape(size, -1), np.where(np.isin(digits[chosen], positive), 1.0, -1.0)


def rows(data):
    images = dict(np.load(Path(data) / "mnist.npz"))
    for case, (positive, negative, *figures) in PUBLISHED.items():
        for (method, (kernels, strategy)), published in zip(methods().items(), figures, strict=True):
            model, errors = bk.MKLRegressor(kernels, strategy, ridge=1e-7, verbose=False), []
            for rng in map(np.random.default_rng, range(10)):
                model.fit(*draw(images, "train", positive, negative, 500, rng))
                X, y = draw(images, "test", positive, negative, 1000, rng)
                errors.append(100 * np.mean(np.sign(model.predict(X)) != y))
            yield Row(case, method, errors, published)
