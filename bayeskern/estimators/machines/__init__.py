"""The kernel machines that scikit-learn lacks."""
