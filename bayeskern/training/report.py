"""`FitReport`: what `fit_report_` holds."""

from sklearn.utils import Bunch

SHOWN_DIGITS = {"objective": 6, "duality_gap": 3, "residual": 3, "iterations": 6, "r_hat": 3}
SHOWN_DIGITS |= {"divergences": 6, "jitter": 3, "noise_floor": 3, "rollbacks": 3}


class FitReport(Bunch):
    """How a fit went, by attribute or by key."""

    def __repr__(self) -> str:
        state = "Converged" if self.converged else f"Not converged (stopped by {self.stopped_by})"
        notes = [f"{self.inference} inference" if "inference" in self else self.strategy]
        for key, digits in SHOWN_DIGITS.items():
            if self.get(key):
                notes.append(f"{key.replace('_', ' ')} {self[key]:.{digits}g}")
        if self.get("signs"):
            notes.append(f"signs of a poor fit: {', '.join(self.signs)}")
        choice = f" It was chosen because {self.reason}." if "trial" in self else ""
        return f"{state} after {self.steps} steps and {self.seconds:.1f} s; {', '.join(notes)}.{choice}"
