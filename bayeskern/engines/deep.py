"""The random-feature deep GP of Cutajar et al. (2017): F_{l+1} = φ_l(F_l) W_l, with W ~ N(0, 1).

Later layers see the previous layer's outputs beside the standardised inputs. Frequencies are whitened: the
feature maps divide standard normal ones by the lengthscales.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn

from bayeskern.binding import bind
from bayeskern.data.table import SAMPLE_ROWS
from bayeskern.data.targets import Targets
from bayeskern.engines.hidden import fields_of, frequencies_in, frequency_posterior, initialised_layers
from bayeskern.engines.layers import sampled
from bayeskern.engines.mean_field import MeanField, ProductMoments
from bayeskern.engines.model import Model
from bayeskern.engines.process import Process, concatenated
from bayeskern.engines.task import Task
from bayeskern.engines.vicinity import COPIES, vicinity
from bayeskern.kernels.features import FeatureMap
from bayeskern.likelihoods.base import Moments
from bayeskern.linalg.geometry import NEGLIGIBLE
from bayeskern.linalg.tiles import blocks, row_count
from bayeskern.training.schedule import Schedule
from bayeskern.workers import team

DRAWN_VALUES, FEWEST_DRAWS = 2**24, 8  # the first counts weights and frequencies, in all the draws
DRAW_TEMPORARIES = 4  # matrices of features, which should stay in cache together
BATCH, TOLERANCE = 1024, 2e-3
NOISY_BATCH, NOISY_TOLERANCE = 256, 0.05  # when noise is added to the rows of a wide table
LATENTS_FOR_EACH_NAT = 200  # a window that gains less than one nat for so many is a plateau


class DeepGP(Model):
    is_deep = True
    vicinity: Tensor | None = None  # the deviations of the noise on the training rows

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.vicinity = vicinity(task)
        if self.vicinity is not None:  # starting values suit the rows as the layers will see them
            x = task.x + self.vicinity * torch.randn_like(task.x)
            task = replace(task, x=x, layers=task.layers.standardised_on(x))
        layers, means, inputs = initialised_layers(task)
        kernel = task.layers.kernel(len(layers), inputs, task.variance)
        layers.append(kernel.feature_map(inputs, task.n_features, task.sampler))
        means.append(inputs.new_zeros(sum(layers[-1].widths), task.outputs))
        self.kernel, self.passed_on = layers[0].kernel, task.layers.passed_on
        self.layers: Any = nn.ModuleList(layers)
        self.weights = MeanField(means).to(task.dtype)
        self.seed = int(task.sampler.generator.integers(2**63))
        # Left free, most frequencies return to their prior, and their features become noise.
        max_scale = min(task.rows, SAMPLE_ROWS) ** -0.25
        q = frequency_posterior(self.layers, task.frequencies, max_scale=max_scale)
        self.frequencies = None if q is None else q.to(task.dtype)
        self.most_draws = min(max(DRAWN_VALUES // self._latent_size, FEWEST_DRAWS), self.most_draws)

    @property
    def _latent_size(self) -> int:
        return sum(len(field.loc) for field in fields_of(self).values())

    @property
    def schedule(self) -> Schedule:  # type: ignore[override]
        """The divergence falls slowly for long after predictions settle, the more so in a larger model."""
        tolerance = TOLERANCE * self.likelihood.slack if self.vicinity is None else NOISY_TOLERANCE * COPIES
        least_gain = self._latent_size / LATENTS_FOR_EACH_NAT
        return Schedule(rate=0.03, window=250, tolerance=tolerance, least_gain=least_gain, warm_up=500)

    @property
    def batch_size(self) -> int:  # type: ignore[override]
        return BATCH if self.vicinity is None else NOISY_BATCH

    @property
    def last_kernel(self) -> Any:
        return self.layers[-1].kernel

    def generate(self, x: Tensor, y: Targets, rows: int) -> None:
        frequencies = None if self.frequencies is None else self.frequencies.model("frequencies")
        layers = self.layers_at(frequencies, self.weights.loc.dtype)
        weights = self.weights.model("weights")
        # A draw from our guide brings its distribution, so each row gets its own: local reparameterisation.
        q = getattr(weights, "drawn_from", None)
        loc, deviation = (weights, torch.zeros_like(weights)) if q is None else (q.loc, q.scale)
        amplitudes = self._amplitudes().to(loc.dtype)
        moments = map(self.weights.split, (amplitudes * loc, (amplitudes * deviation).square()))
        inputs = x
        if self.vicinity is not None:
            inputs = x.addcmul(self.vicinity.to(x.device), team().noise_like(x.to(loc.dtype)))
        passed = self.passed_on(inputs)
        for layer, *of_weights in zip(layers, *moments, strict=True):
            by_term = [feature_map.forward(inputs).to(loc.dtype) for feature_map in layer.maps]
            phi = torch.cat(by_term, 1) if len(by_term) > 1 else by_term[0]
            f_mean, f_variance = ProductMoments.apply(phi, *of_weights)
            if layer is not layers[-1]:
                inputs = torch.cat([sampled(f_mean, f_variance), passed], 1)
        self.observe(x, y, rows * (1 if self.vicinity is None else COPIES), f_mean, f_variance.double())

    def _amplitudes(self) -> Tensor:
        """√μₖ for each entry of each W, which is far cheaper to scale than the features [√μₖ φₖ] are."""
        entries = [
            weight.value.expand(width * outputs)
            for layer, (_, outputs) in zip(self.layers, self.weights.shapes, strict=True)
            for weight, width in zip(layer.kernel._weight_parameters, layer.widths, strict=True)
        ]
        return torch.threshold(torch.cat(entries), NEGLIGIBLE, NEGLIGIBLE).sqrt()

    def approximate(self, given: Callable[[], Self]) -> None:
        for name, field in fields_of(self).items():
            field.guide(name)

    def layers_at(self, frequencies: Tensor | None, dtype: torch.dtype) -> list[Any]:
        """The feature maps with these frequencies, or with those drawn from the prior."""
        drawn = frequencies_in(self.layers)
        values = (
            drawn if frequencies is None or self.frequencies is None else self.frequencies.split(frequencies)
        )
        return list(bind(self.layers, ((old, new.to(dtype)) for old, new in zip(drawn, values, strict=True))))

    def process(self, x: Tensor, y: Targets) -> Process:
        if values := self.draw.values:
            frequencies = values["frequencies"][None] if "frequencies" in values else None
            return DeepProcess(self, values["weights"][None], frequencies, values["weights"])
        return DeepProcess(self, *self._draws(), self.weights.loc, self.weights.scale)

    def _draws(self) -> tuple[Tensor, Tensor | None]:
        """Rows of weights, and of any frequencies, from the guide: in opposite pairs, from a fixed seed."""
        is_random = len(self.layers) > 1 or (self.frequencies is not None and self.frequencies.noise is None)
        count = self.most_draws // 2 * 2 if is_random else 1
        fields = [field for field in (self.weights, self.frequencies) if field is not None]
        generator = torch.Generator().manual_seed(self.seed)
        normal = partial(torch.randn, generator=generator, dtype=torch.float64, device="cpu")
        by_pair = [[normal(len(field.loc)) for field in fields] for _ in range(0, count, 2)]
        halves = (torch.stack(noises).to(self.weights.loc.device) for noises in zip(*by_pair, strict=True))
        weights, *frequencies = (
            field.at(torch.stack([half, -half], 1).flatten(0, 1)[:count]).expand(count, -1)
            for field, half in zip(fields, halves, strict=True)
        )
        return weights, frequencies[0] if frequencies else None

    def size(self, rows: int) -> int:
        return 1  # a draw holds no square matrix


class DeepProcess(Process):
    """Each draw fixes the frequencies and the hidden layers' weights; the last layer's are N(loc, scale²).

    `weights` and `frequencies` have a row for each draw.
    """

    def __init__(
        self, model: DeepGP, weights: Tensor, frequencies: Tensor | None, loc: Tensor, scale: Any = 0.0
    ) -> None:
        super().__init__()
        split, self.draws, self.passed_on = model.weights.split, len(weights), model.passed_on
        self.layers: Any = nn.ModuleList(model.layers_at(None, torch.float64))
        self.weights, self.frequencies = split(weights.double()), []
        if frequencies is not None and model.frequencies is not None:
            self.frequencies = model.frequencies.split(frequencies.double())
        self.loc, self.variance = split(loc.double())[-1], split((0 * loc + scale).double().square())[-1]

    def marginals(self, x: Tensor) -> Moments:
        return concatenated(_moments(phi, self.loc, self.variance) for phi in self._last_features(x))

    def components(self, x: Tensor) -> list[Moments]:
        widths = self.layers[-1].widths
        locs, variances = self.loc.split(widths), self.variance.split(widths)
        by_group = [
            list(map(_moments, phi.split(widths, -1), locs, variances)) for phi in self._last_features(x)
        ]
        return [concatenated(term) for term in zip(*by_group, strict=True)]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        by_draw = chain.from_iterable(self._last_features(x))
        return ((phi @ self.loc, (phi * self.variance.mT[:, None]) @ phi.mT) for phi in by_draw)

    def _last_features(self, x: Tensor) -> Iterator[Tensor]:
        """Of shape (draws, rows, features), for as many draws at once as memory and the maps allow."""
        passed, widest = self.passed_on(x), max(x.shape[1], *(sum(layer.widths) for layer in self.layers))
        maps = (
            part for layer in self.layers for part in layer.maps.modules() if isinstance(part, FeatureMap)
        )
        count = row_count(DRAW_TEMPORARIES * widest * max(len(x), 1), x.device)
        count = count if all(part._takes_batches for part in maps) else 1
        groups: Any = blocks(self.draws, count) if count > 1 else range(self.draws)
        for some in groups:
            drawn = zip(frequencies_in(self.layers), (each[some] for each in self.frequencies), strict=False)
            *hidden, last = bind(self.layers, drawn)
            batch = self.weights[0][some].shape[:-2]
            inputs, beside = x.expand(*batch, -1, -1), passed.expand(*batch, -1, -1)
            for layer, matrices in zip(hidden, self.weights, strict=False):
                inputs = torch.cat([layer.forward(inputs) @ matrices[some], beside], -1)
            yield last.forward(inputs) if batch else last.forward(inputs)[None]


def _moments(phi: Tensor, loc: Tensor, variance: Tensor) -> Moments:
    return phi @ loc, phi.square() @ variance
