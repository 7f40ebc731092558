"""The exact GP by conjugate gradients."""
