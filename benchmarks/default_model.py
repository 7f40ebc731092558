"""`BayesianMKLRegressor()` and `BayesianMKLClassifier()` on raw tables, beside tuned peers.

Small tables are fitted side by side, on one thread each. Errors and densities are in units of the training
targets' deviation.
"""

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from scipy.stats import gmean
from sklearn.model_selection import ShuffleSplit

import bayeskern as bk
import common
import rivals
from bayeskern.comparison.intervals import corrected_interval
from bayeskern.comparison.scoring import attempt
from bayeskern.comparison.uniform import uniform_sum
from false_claims import false_claims

REGRESSION = "boston concrete abalone bank32nm elevators kin8nm pol powerplant protein pumadyn32nm"
CLASSIFICATION = (
    "ionosphere sonar heart pima thyroid_binary credit_australian glass_binary breast_cancer titanic wdbc"
)
UNSEEN_REGRESSION = "bank32nh bank32fm_subset pumadyn32fm_subset naval kin40k nyc_flights"
UNSEEN_CLASSIFICATION = "spambase eeg_eye_state skin glass thyroid"
OURS, ROWS, LONGEST_WHOLE = "bayeskern", 1000, {False: 1030, True: 2201}


def table(folder, name, classifies):
    X, y = common.load(folder, name)
    rows = X.index if len(X) <= LONGEST_WHOLE[classifies] else X.sample(ROWS, random_state=0).index
    return X.loc[rows], y.loc[rows].to_numpy()


def splits(X, count):
    return list(ShuffleSplit(count, test_size=0.2, random_state=0).split(X))


def scored(model, X, y, fold, classifies):
    scores, failure, _ = attempt(model, X, y, None, fold, classifies, level=0.95)
    if failure:  # its means are then NaN, and the other hour of fits is not lost
        print(f"{type(model).__name__} failed on a table of shape {X.shape}: {failure}", flush=True)
        return {}
    scores = {"log_density": np.nan, **scores}
    if classifies:
        return scores | {"error": 100 * scores["error"]}
    unit = y[fold[0]].std()
    return scores | {"error": scores["error"] / unit, "log_density": scores["log_density"] + np.log(unit)}


def measured(options, names, classifies, contestants):
    """A row for each set, model and split. `contestants` gives each model with its number of splits."""
    jobs = {}
    for name in names.split():
        X, y = table(options.data, name, classifies)
        for label, (model, count) in contestants(X.shape[1]).items():
            for split, fold in enumerate(splits(X, count)):
                jobs[name, label, split] = delayed(scored)(model, X, y, fold, classifies)
    results = Parallel(options.threads)(jobs.values())
    return pd.DataFrame(results, pd.MultiIndex.from_tuples(jobs, names=["set", "model", "split"]))


def suite(options, names, classifies, with_ablations):
    ours = (bk.BayesianMKLClassifier if classifies else bk.BayesianMKLRegressor)(random_state=0, device="cpu")
    names = " ".join(name for name in names.split() if name in (options.sets or [name]))
    if not names:
        return

    def peers(columns):
        every = (rivals.classifiers if classifies else rivals.regressors)(columns)
        return {
            name: peer
            for name, peer in every.items()
            if name in (every if options.peers is None else options.peers)
        }

    models, with_ablations = {OURS: (ours, 5)}, with_ablations and options.splits > 0
    if with_ablations:
        models = {OURS: (ours, options.splits), "uniform sum": (uniform_sum(ours), options.splits)}
    if with_ablations and not classifies:
        models["point estimate"] = rivals.PointEstimate(**ours.get_params()), 5
    scores = measured(options, names, classifies, lambda d: models | {k: (m, 5) for k, m in peers(d).items()})
    means = (
        scores.query("split < 5").groupby(["set", "model"], sort=False).mean(skipna=False).unstack(sort=False)
    )
    if classifies:
        show("Error, %", means["error"])
        show("Log loss", -means["log_density"].dropna(axis=1, how="all"))
    else:
        regression_report(means, list(peers(1)))
    if with_ablations:
        against_uniform_sum(scores["log_density"].unstack("model", sort=False))


def regression_report(means, peers):
    ratios = means["error"].drop(columns=peers).div(means["error"][peers].min(axis=1), axis=0)
    show("RMSE", means["error"])
    show("RMSE over the best peer's", ratios, gmean)
    show("Log density", means["log_density"].dropna(axis=1, how="all"))
    show("Coverage of 95 % intervals", means["coverage"].dropna(axis=1, how="all"))
    show("Seconds for a fit", means["seconds"], np.median)


def against_uniform_sum(densities):
    gains = (densities[OURS] - densities["uniform sum"]).groupby("set", sort=False)
    intervals = {name: corrected_interval(gain, 0.25, 0.95, floor=0.0)._asdict() for name, gain in gains}
    show("Log density less the uniform sum's, with a corrected 95 % interval", pd.DataFrame(intervals).T)


def show(title, frame, average=np.mean):
    frame = pd.concat([frame, frame.apply(average).to_frame(average.__name__).T])
    print(f"\n{title}\n{frame.round(4).to_string()}", flush=True)


PARTS = {
    "regression": lambda options: suite(options, REGRESSION, False, with_ablations=True),
    "classification": lambda options: suite(options, CLASSIFICATION, True, with_ablations=True),
    "unseen-regression": lambda options: suite(options, UNSEEN_REGRESSION, False, with_ablations=False),
    "unseen-classification": lambda options: suite(
        options, UNSEEN_CLASSIFICATION, True, with_ablations=False
    ),
    "noise": lambda options: print(false_claims().round(3).to_string()),
}

if __name__ == "__main__":
    arguments = common.parser(__doc__, threads=torch.get_num_threads())
    arguments.add_argument("--data", required=True)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments.add_argument("--splits", type=int, default=20, help="for the ablations; 0 leaves them out")
    arguments.add_argument("--sets", nargs="+", help="some of the sets, by name")
    arguments.add_argument("--peers", nargs="*", help="some of the peers in rivals.py, by name")
    options = arguments.parse_args()
    common.start(options, "gpytorch", "catboost", "scikit-learn")
    for part in options.parts:
        print(f"\n== {part}", flush=True)
        PARTS[part](options)
