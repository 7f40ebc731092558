"""GPyTorch's models, as its tutorials write them. Each takes standardised float tensors."""

import gpytorch
import torch
from gpytorch import distributions, kernels, likelihoods, means, mlls, variational
from gpytorch.models.deep_gps import DeepGP, DeepGPLayer


def rbf(columns, batch=()):
    batch = torch.Size(batch)
    return kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=columns, batch_shape=batch), batch_shape=batch)


def matern(columns):
    return kernels.ScaleKernel(kernels.MaternKernel(nu=2.5, ard_num_dims=columns))


class Exact(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        super().__init__(x, y, likelihoods.GaussianLikelihood())
        self.kernel = kernel
        self.to(x)

    def forward(self, x):
        return distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


class Sparse(gpytorch.models.ApproximateGP):
    def __init__(self, x, kernel, n_inducing, classify=False, natural=False):
        family = "Natural" if natural else "Cholesky"
        q = getattr(variational, f"{family}VariationalDistribution")(n_inducing)
        super().__init__(variational.VariationalStrategy(self, x[torch.randperm(len(x))[:n_inducing]], q))
        self.mean, self.kernel = means.ConstantMean(), kernel
        self.likelihood = likelihoods.BernoulliLikelihood() if classify else likelihoods.GaussianLikelihood()
        self.to(x)

    def forward(self, x):
        return distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    def bound(self, rows):
        return mlls.VariationalELBO(self.likelihood, self, rows)


class _Layer(DeepGPLayer):
    def __init__(self, points, outputs):
        batch, inputs = torch.Size([outputs] if outputs else []), points.shape[1]
        q = variational.CholeskyVariationalDistribution(len(points), batch_shape=batch)
        strategy = variational.VariationalStrategy(self, points.expand(*batch, -1, -1).clone(), q)
        super().__init__(strategy, inputs, outputs)
        self.mean = means.LinearMean(inputs) if outputs else means.ConstantMean()
        self.kernel = rbf(inputs, batch)

    def forward(self, x):
        return distributions.MultivariateNormal(self.mean(x), self.kernel(x))


class Deep(DeepGP):
    def __init__(self, x, n_inducing, width):
        super().__init__()
        self.hidden = _Layer(x[torch.randperm(len(x))[:n_inducing]].cpu(), width)
        self.last = _Layer(torch.randn(n_inducing, width), None)
        self.likelihood = likelihoods.GaussianLikelihood()
        self.to(x)

    def forward(self, x):
        return self.last(self.hidden(x))

    def bound(self, rows):
        return mlls.DeepApproximateMLL(mlls.VariationalELBO(self.likelihood, self, rows))


def stepper(model, rows, rate=0.01):
    """A function of a minibatch that makes one update: by Adam, and by natural gradients where q has them."""
    natural = [value for name, value in model.named_parameters() if ".natural_" in name]
    others = [value for name, value in model.named_parameters() if ".natural_" not in name]
    optimisers = [torch.optim.Adam(others, lr=rate, fused=True)]
    if natural:
        optimisers.append(gpytorch.optim.NGD(natural, num_data=rows, lr=0.1))
    bound = model.bound(rows)

    def step(x, y):
        for optimiser in optimisers:
            optimiser.zero_grad()
        (-bound(model(x), y)).backward()
        for optimiser in optimisers:
            optimiser.step()

    return step
