"""Every class that bayeskern's own package registers, with its paper and, for a kernel, a picture."""

import inspect
import io
import re

import numpy as np
from matplotlib.figure import Figure

import bayeskern as bk
import reference

YEAR = re.compile(r"\b(19|20)\d\d\)")
WAVES = np.sin(np.linspace(0, 3, 8)[:, None] + np.linspace(0, 6, 16))
# Settings that show a kernel's character, and rows for those that are not drawn along a line.
ARGUMENTS = {
    "ArcCosine": {"degree": 1, "bias_variance": 1.0},
    "ChangePoint": {
        "before": bk.kernels.RBF(2.0),
        "after": bk.kernels.RBF(0.3),
        "location": 0.0,
        "width": 0.1,
    },
    "Expectation": {"bias_variance": 1.0},
    "GreatCircle": {"lengthscale": 5000.0},
    "NNGP": {"bias_variance": 0.1},
    "NTK": {"bias_variance": 0.1},
    "Periodic": {"period": 2.0},
    "Precomputed": {"gram": np.minimum.outer(np.arange(1.0, 9), np.arange(1.0, 9))},
    "Rotated": {"kernel": bk.kernels.RBF([4.0, 0.7]), "angle": 45.0},
    "Seasonal": {"period": 2.0},
    "SpectralMixture": {"frequency": [0.2, 1.0], "lengthscale": [2.0, 1.0]},
}
ROWS = {
    "Categorical": ["red", "red", "blue", "green", "blue", "red"],
    "ConvolutionalKernelNetwork": np.array([np.outer(wave, wave) for wave in WAVES]),
    "Coregional": np.array([[0], [0], [1], [1], [2], [2]]),
    "Functional": WAVES,
    "Precomputed": np.arange(8)[:, None],
    "Rotated": np.indices((3, 3)).reshape(2, -1).T,
    "Tanimoto": WAVES > 0.5,
}


def page(kind):
    entries = []
    for name, cls in reference.registered(kind).items():
        notes, source = [], (inspect.getmodule(cls).__doc__ or "").partition("\n")[0]
        if YEAR.search(source) and not YEAR.search(cls.__doc__ or ""):
            notes.append(f"**Source:** {source}\n")
        if len(getattr(cls, "tasks", ())) == 1:
            notes.append(f"For {cls.tasks[0]} only.\n")
        if kind == "kernels":
            notes.append(f"![A picture of the {name} kernel]({name}.png)\n")
        entries.append(reference.entry(name, cls, depth=2, notes=notes))
    return "\n".join(entries)


def pictures():
    return {
        f"catalogue/{name}.png": picture(name, cls) for name, cls in reference.registered("kernels").items()
    }


def picture(name, cls):
    kernel, figure = cls(**ARGUMENTS.get(name, {})), Figure((7, 2.3), layout="compressed")
    rows = kernel.examples() if hasattr(kernel, "examples") else ROWS.get(name)
    if rows is None:
        shape, samples = figure.subplots(1, 2)
        bk.plot.kernel(kernel, ax=shape)
        bk.plot.prior_samples(kernel, ax=samples)
    else:
        ax = figure.subplots()
        figure.colorbar(ax.imshow(kernel.gram(rows)))
        labels = [
            repr(row[:45]) if isinstance(row, str) else f"example {at + 1}" for at, row in enumerate(rows)
        ]
        ax.set_yticks(range(len(rows)), labels, fontsize=7)
        ax.set_xticks([])
    figure.suptitle(repr(kernel)[:110] if name != "Precomputed" else "Precomputed(gram)", fontsize=8)
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return content.getvalue()
