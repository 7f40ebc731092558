"""The No-U-Turn sampler (Hoffman & Gelman 2014), on the Pyro model of another engine."""

import math
from dataclasses import replace
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.infer.autoguide import init_to_value
from pyro.infer.mcmc.util import initialize_model
from pyro.ops.stats import split_gelman_rubin
from torch import Tensor

import bayeskern as bk
from bayeskern.engines import Model, Run, Targets, Task

MAX_ROWS = 20_000  # every gradient reads them all
PRIOR_WIDTH = 2.5  # in typical changes of a real value, or in the logarithm of a positive one
START_STEPS, START_TIME = 1000, 0.25  # the limits of the variational fit; the time is a share of `max_time`
FULL_MASS_UP_TO = 30  # dimensions, whose correlations the warm-up can estimate
FEWEST_SAMPLES = 8  # that split R-hat can judge
MAX_R_HAT, MAX_DIVERGENT = 1.1, 0.05  # the second is a share of the samples


class NUTS(bk.Engine):
    """Samples the parameters of the kernel, the likelihood and the mean, and any kernel weights.

    Predictions average over the draws. A parameter without a prior gets a weak one around its starting value.
    The chain starts from a variational fit, which also sets any inducing points.

    Parameters
    ----------
    n_samples, warm_up : int
        The draws that are kept, and those before them that tune the sampler. Each is one of `max_steps`.
    max_tree_depth : int
        A draw takes at most 2 to this power gradients.
    base : Engine, optional
        The engine whose model is sampled; by default `Auto()`.

    Examples
    --------
    >>> X = np.linspace(0, 6, 20)[:, None]
    >>> model = bk.GPRegressor(inference=bk.engines.NUTS(20, 10), max_steps=15, random_state=0)
    >>> model.fit(X, np.sin(X[:, 0]) + 0.1 * np.cos(9 * X[:, 0])).model_.samples["mean.constant"].shape
    torch.Size([10, 1])
    """

    def __init__(
        self, n_samples: int = 300, warm_up: int = 200, *, max_tree_depth: int = 7, base: Any = None
    ) -> None:
        self.n_samples, self.warm_up = n_samples, warm_up
        self.max_tree_depth, self.base = max_tree_depth, base

    def select(self, task: Task) -> bk.Engine:
        base = self.base or bk.engines.Auto()
        if not isinstance(base, bk.Engine) or isinstance(base, NUTS) or base.guide is not None:
            raise TypeError(f"base must be an engine with its own guide, such as Sparse(); got {base!r}.")
        task = replace(task, leave_one_out_rows=0)  # "auto" must give a model of the labels
        return type(self)(**self.get_params(deep=False) | {"base": base.select(task.with_settings_of(base))})

    def check(self, task: Task) -> None:
        bk.checks.count("n_samples", self.n_samples, minimum=FEWEST_SAMPLES)
        bk.checks.count("warm_up", self.warm_up, minimum=0)
        bk.checks.count("max_tree_depth", self.max_tree_depth)
        bk.checks.limit(self, task.rows, MAX_ROWS, "rows", "Use inference='sparse', or a sample of the rows.")
        self.base.check(task.with_settings_of(self.base))

    def build(self, task: Task) -> Model:
        hierarchy = task.weight_posterior and task.weight_posterior.hierarchy
        drawn = hierarchy.members(task) if hierarchy else []  # these have their priors already
        for part in [task.likelihood, task.mean, task.kernel]:
            for parameter in (each for each in part.modules() if isinstance(each, bk.Parameter)):
                if not parameter.is_fixed and parameter not in drawn and (prior := _weak_prior(parameter)):
                    parameter.assume(prior)
        return self.base.build(task.with_settings_of(self.base))

    def train(self, model: Model, x: Tensor, y: Targets, run: Run) -> None:
        if run.is_guarded:
            raise ValueError("NUTS cannot sample a network's weights. Freeze them, or use another engine.")
        if run.checkpoint.path is not None:
            raise ValueError("A checkpoint cannot keep the state of NUTS. Leave it out.")
        self.base.train(model, x, y, run.aside(min(START_STEPS, run.max_steps), START_TIME * run.max_time))
        if not run.goes_on():
            return
        if not (start := _latent_values(model, x, y)):
            run.stopped_by = "convergence"  # every value is fixed
            return
        draws, divergences = self._chain(model, x, y, start, run)
        if len(draws) < FEWEST_SAMPLES:
            run.stopped_by = f"{run.stopped_by}, before NUTS had drawn samples; the variational fit is kept"
            return
        model.keep(samples := {name: torch.stack([draw[name] for draw in draws]) for name in start})
        # Among hundreds of inducing values, some would exceed any threshold by chance.
        of_parameters = [values for name, values in samples.items() if name != getattr(model, "site", None)]
        judged = of_parameters or samples.values()
        r_hat = max(float(split_gelman_rubin(values[None]).nan_to_num(math.inf).max()) for values in judged)
        run.details.update(r_hat=r_hat, divergences=divergences)
        has_mixed = r_hat < MAX_R_HAT and divergences <= MAX_DIVERGENT * len(draws)
        if run.stopped_by is None:
            run.stopped_by = (
                "convergence" if has_mixed else "a chain that has not mixed: raise n_samples and warm_up"
            )

    def _chain(
        self, model: Model, x: Tensor, y: Targets, start: dict[str, Tensor], run: Run
    ) -> tuple[list, int]:
        """The draws after the warm-up, and how many of them diverged."""
        point, energy, transforms, _ = initialize_model(
            model.model, (x, y), init_strategy=init_to_value(values=start)
        )

        def potential(point: dict[str, Tensor]) -> Tensor:
            try:
                return energy(point)
            except torch.linalg.LinAlgError:  # the sampler then turns back
                return sum((0 * value.sum() for value in point.values()), x.new_tensor(math.inf))

        is_small = sum(value.numel() for value in point.values()) <= FULL_MASS_UP_TO
        sampler = pyro.infer.NUTS(
            potential_fn=potential, full_mass=is_small, max_tree_depth=self.max_tree_depth
        )
        # Under a limit on steps, the warm-up keeps its share of them.
        warm_up = min(self.warm_up, run.max_steps * self.warm_up // (self.warm_up + self.n_samples))
        sampler.initial_params = point
        sampler.setup(warm_up)
        draws: list[dict[str, Tensor]] = []
        with run.interruptible():
            while len(draws) < self.n_samples and bk.engines.agreed(run.goes_on()):
                point, run.steps = sampler.sample(point), run.steps + 1
                run.record([float(sampler._potential_energy_last.detach())])
                if run.steps > warm_up:
                    draws.append(
                        {name: transforms[name].inv(value.detach()) for name, value in point.items()}
                    )
        return draws, len(sampler.diagnostics()["divergences"])


def _weak_prior(parameter: bk.Parameter) -> Any:
    start, unit = parameter.start, 1.0 if parameter.unit is None else parameter.unit
    width = PRIOR_WIDTH * unit * torch.ones_like(start)
    if parameter.constraint == "real":
        return dist.Normal(start, width) if (width > 0).all() else None
    return dist.LogNormal(start.log(), width) if (start * width > 0).all() else None  # a given zero stays


@torch.no_grad()
def _latent_values(model: Model, x: Tensor, y: Targets) -> dict[str, Tensor]:
    """One draw from the guide."""
    sites = pyro.poutine.trace(model.guide).get_trace(x, y).iter_stochastic_nodes()
    return {name: site["value"].clone() for name, site in sites if not site["infer"].get("is_auxiliary")}
