"""Factorisations, distances and their gradients."""
