"""Somebody else's plugin, with no code for saving. Files in `saved/` name its classes: keep them."""

import pyro
import pyro.distributions as dist
import torch

import bayeskern as bk


class Laplace(bk.Likelihood):
    def __init__(self, scale=None):
        super().__init__()
        self.scale = bk.Parameter.of(scale, "scale")
        self.unit = "metres"  # every likelihood has a field of this name

    def distribution(self, f):
        return torch.distributions.Laplace(f, self.scale)


class DenseGP(bk.engines.Model):
    batch_size = None

    def __init__(self, task):
        super().__init__(task)
        self.schedule, self.sampler = bk.engines.Schedule(rate=0.1), task.sampler
        self.last = None

    def covariance(self, x):
        return self.kernel(x, x) + self.likelihood.noise() * torch.eye(len(x))

    def generate(self, x, y, rows):
        pyro.sample("y", dist.MultivariateNormal(self.mean(x)[:, 0], self.covariance(x)), obs=y.values)

    @torch.no_grad()
    def finish(self, x, y, run):
        factor = torch.linalg.cholesky(self.covariance(x))
        self.last = bk.engines.Conditional(factor, bk.linalg.solve_lower(factor, y.columns - self.mean(x)).mT)

    def process(self, x, y):
        return DenseProcess(self.kernel, x, self.last)


class DenseProcess(bk.engines.Process):
    def __init__(self, kernel, x, conditional):
        super().__init__()
        self.kernel, self.x, self.conditional = kernel, x, conditional

    def joint(self, x):
        yield self.conditional.joint(self.kernel(x, self.x), self.kernel(x, x))


class Dense(bk.Engine):
    def build(self, task):
        return DenseGP(task)


class Overlap(bk.Kernel):
    discrete = True

    def forward(self, x, z):
        return (x[..., :, None, 0] == z[..., None, :, 0]).double()


class Blend(bk.Kernel):
    """It holds kernels in a list and in a dict, and other public objects."""

    def __init__(self, listed, named):
        super().__init__()
        self.listed, self.by_name = listed, named
        self.features_of_origin = bk.kernels.RBF().random_features([[0.0]], 2, random_state=0)
        self.register_buffer("gain", torch.ones(()).double(), persistent=False)

    def forward(self, x, z):
        return self.gain * sum(kernel(x, z) for kernel in [*self.listed, *self.by_name.values()])


@bk.hookimpl
def bayeskern_kernels():
    return [Blend, Overlap]


@bk.hookimpl
def bayeskern_likelihoods():
    return [Laplace]


@bk.hookimpl
def bayeskern_engines():
    return [Dense]
