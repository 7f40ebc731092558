"""Maximising the ELBO of a Pyro model and guide. Only this package touches global Pyro or torch state."""
