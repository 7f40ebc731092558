"""What a fitted Bayesian estimator says about itself."""

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from bayeskern.estimators import settings
from bayeskern.estimators.base import Estimator
from bayeskern.models.posterior import Posterior

SUMMARY_DRAWS = 8192


class Summarised(Estimator):
    kernel_names_: list[str]
    kernel_weights_: np.ndarray
    _posterior: Posterior

    def _keep_for_summary(self, sample: Tensor) -> None:
        self._mean_diagonals = self._posterior.model.kernel.mean_diagonals(sample)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each kernel's weight, and its share of the prior variance (weight × mean training diagonal).

        For Bayesian MKL both are posterior means, and `low` and `high` bound the share's credible interval.
        """
        check_is_fitted(self)
        tail = (1 - settings.level(level)) / 2
        variances = self._posterior.model.weight_draws(SUMMARY_DRAWS) * self._mean_diagonals
        shares = (variances / variances.sum(1, keepdim=True).clamp_min(1e-300)).cpu().numpy()
        columns = {"weight": self.kernel_weights_, "share": shares.mean(0)}
        if len(shares) > 1:
            columns["low"], columns["high"] = np.quantile(shares, [tail, 1 - tail], axis=0)
        return pd.DataFrame(columns, index=pd.Index(self.kernel_names_, name="kernel"))
