"""The random-feature deep GP of Cutajar et al. (2017): F_{l+1} = φ_l(F_l) W_l, with W ~ N(0, 1).

Later layers see the previous layer's outputs beside the standardised inputs. Frequencies are whitened: the
feature maps divide standard normal ones by the lengthscales.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.binding import bind
from bayeskern.engines.base import Model
from bayeskern.engines.layers import PREDICTION_DRAWS, PassedInputs, later_kernel, sampled
from bayeskern.engines.mean_field import MeanField, ProductMoments
from bayeskern.engines.posterior import Moments, Posterior, stacked
from bayeskern.kernels.features import FeatureMap
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sum import Sum
from bayeskern.likelihoods import Likelihood
from bayeskern.linalg.geometry import NEGLIGIBLE
from bayeskern.training.schedule import Recipe

TREATMENTS = ("prior-fixed", "var-fixed", "var-resampled")


class DeepGP(Model):
    batch_size = 1024

    def __init__(
        self,
        kernel: Sum,
        likelihood: Likelihood,
        mean: nn.Module,
        x: Tensor,
        variance: float,
        hidden: Sequence[int],
        n_features: int,
        treatment: str,
        dtype: torch.dtype,
        sampler: Sampler,
    ) -> None:
        """`kernel` is resolved but not started, as later layers must not inherit the first one's values."""
        kernels = [kernel, *(later_kernel(kernel) for _ in hidden)]
        layers, means = [], []
        passed_on = PassedInputs(kernel, x)
        inputs = x
        for depth, width in enumerate([*hidden, likelihood.n_outputs]):
            last = depth == len(hidden)
            started = kernels[depth].to(x.device)._initialised_at(inputs, variance if last else 1.0)
            layers.append(started.feature_map(inputs, n_features, sampler))
            size = sum(layers[-1].widths)
            means.append(
                x.new_zeros(size, width) if last else Sampler("iid", sampler.generator).normal(size, width)
            )
            outputs = [layers[-1].forward(chunk) @ means[-1].to(x.device) for chunk in inputs.split(4096)]
            inputs = torch.cat([torch.cat(outputs), passed_on(x)], 1)
        super().__init__(layers[0].kernel, likelihood, mean)
        self.layers: Any = nn.ModuleList(layers)
        self.passed_on = passed_on
        self.weights = MeanField(means).to(dtype)
        self.seed = int(sampler.generator.integers(2**63))
        self._holders: list[Any] = [
            m for m in self.layers.modules() if isinstance(m, FeatureMap) and "frequencies" in m._buffers
        ]
        drawn = [holder.frequencies for holder in self._holders]
        self.frequencies = None
        if drawn and treatment != "prior-fixed":
            noise = [torch.randn_like(draw) for draw in drawn] if treatment == "var-fixed" else None
            # Left free, most frequencies return to their prior, and their features become noise.
            self.frequencies = MeanField(drawn, noise, max_scale=len(x) ** -0.25).to(dtype)
        size = sum(len(field.loc) for field in (self.weights, self.frequencies) if field is not None)
        # The divergence creeps down for long after predictions settle, by an amount that grows with its size.
        self.recipe = Recipe(
            rate=0.03, window=250, tolerance=2e-3 * likelihood.slack, least_gain=size / 200, warm_up=500
        )

    def _generate(self, x: Tensor, y: Tensor | None, scale: float) -> None:
        frequencies = None if self.frequencies is None else self.frequencies.model("frequencies")
        layers = self.layers_at(frequencies, self.weights.loc.dtype)
        weights = self.weights.model("weights")
        # A draw from our guide brings its distribution, so each row gets its own: local reparameterisation.
        q = getattr(weights, "drawn_from", None)
        loc, deviation = (weights, torch.zeros_like(weights)) if q is None else (q.loc, q.scale)
        amplitudes = self._amplitudes().to(loc.dtype)
        moments = map(self.weights.split, (amplitudes * loc, (amplitudes * deviation).square()))
        inputs, passed = x, self.passed_on(x)
        for layer, *of_weights in zip(layers, *moments, strict=True):
            blocks = [feature_map.forward(inputs).to(loc.dtype) for feature_map in layer.maps]
            phi = torch.cat(blocks, 1) if len(blocks) > 1 else blocks[0]
            f_mean, f_variance = ProductMoments.apply(phi, *of_weights)
            if layer is not layers[-1]:
                inputs = torch.cat([sampled(f_mean, f_variance), passed], 1)
        self._observe(x, y, self.mean(x) + f_mean, f_variance.double(), scale)

    def _amplitudes(self) -> Tensor:
        """√μₖ for each entry of each W, which is far cheaper to scale than the features [√μₖ φₖ] are."""
        entries = [
            weight.value.expand(width * outputs)
            for layer, (_, outputs) in zip(self.layers, self.weights.shapes, strict=True)
            for weight, width in zip(layer.kernel._weight_parameters, layer.widths, strict=True)
        ]
        return torch.threshold(torch.cat(entries), NEGLIGIBLE, NEGLIGIBLE).sqrt()

    def _approximate(self) -> None:
        if self.frequencies is not None:
            self.frequencies.guide("frequencies")
        self.weights.guide("weights")

    def layers_at(self, frequencies: Tensor | None, dtype: torch.dtype) -> list[Any]:
        """The feature maps with these frequencies, or with those drawn from the prior."""
        drawn = [holder.frequencies for holder in self._holders]
        values = (
            drawn if frequencies is None or self.frequencies is None else self.frequencies.split(frequencies)
        )
        return list(bind(self.layers, ((old, new.to(dtype)) for old, new in zip(drawn, values, strict=True))))

    def posterior(self, x: Tensor, y: Tensor) -> "DeepPosterior":
        return DeepPosterior(self)


class DeepPosterior(Posterior):
    """Each draw fixes the frequencies and the hidden layers' weights; the last layer stays Gaussian."""

    def _build_draws(self) -> list[tuple[list[Any], list[Tensor]]]:
        model, generator = self.model, torch.Generator().manual_seed(self.model.seed)
        fields = [model.weights] if model.frequencies is None else [model.weights, model.frequencies]
        is_random = len(model.layers) > 1 or (
            model.frequencies is not None and model.frequencies.noise is None
        )
        draws = []
        for _ in range(PREDICTION_DRAWS // 2):
            noises = [torch.randn(len(f.loc), generator=generator, dtype=torch.float64) for f in fields]
            for sign in (1, -1):
                weights, *rest = (
                    f.at(sign * e.to(f.loc.device)) for f, e in zip(fields, noises, strict=True)
                )
                draws.append(
                    (model.layers_at(next(iter(rest), None), torch.float64), model.weights.split(weights))
                )
        return draws if is_random else draws[:1]

    def marginals(self, x: Tensor) -> Moments:
        loc, variance = self._last_weights()
        means, variances = stacked((phi @ loc, phi.square() @ variance) for phi in self._last_features(x))
        return means + self.model.mean(x), variances

    def components(self, x: Tensor) -> list[Moments]:
        widths = self.model.layers[-1].widths
        locs, variances = (moment.split(widths) for moment in self._last_weights())
        by_draw = [
            [(block @ locs[k], block.square() @ variances[k]) for k, block in enumerate(phi.split(widths, 1))]
            for phi in self._last_features(x)
        ]
        return [stacked(term) for term in zip(*by_draw, strict=True)]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        loc, variance = self._last_weights()
        for phi in self._last_features(x):
            yield phi @ loc + self.model.mean(x), (phi * variance.mT[:, None]) @ phi.mT

    def _last_weights(self) -> Moments:
        weights = self.model.weights
        loc, variance = weights.loc.double(), weights.scale.double().square()
        return weights.split(loc)[-1], weights.split(variance)[-1]

    def _last_features(self, x: Tensor) -> Iterator[Tensor]:
        passed = self.model.passed_on(x)
        for layers, weights in self.draws:
            inputs = x
            for layer, matrix in zip(layers[:-1], weights, strict=False):
                inputs = torch.cat([layer.forward(inputs) @ matrix, passed], 1)
            yield layers[-1].forward(inputs)
