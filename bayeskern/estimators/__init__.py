"""The scikit-learn face: input checks, fitting and prediction."""
