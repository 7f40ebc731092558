"""Pyro model and guide pairs, their likelihoods, and their posteriors."""
