"""Kernels on sequences, text, trees, graphs and curves."""
