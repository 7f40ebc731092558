"""Nearest-neighbour inference (Vecchia 1988), with a global part (Gyger, Furrer & Sigrist 2025)."""
