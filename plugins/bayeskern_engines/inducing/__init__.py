"""The deep GP on inducing points."""
