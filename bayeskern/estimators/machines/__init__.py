"""The kernel machines that scikit-learn lacks. Each uses its kernel as started, and does not learn it."""
