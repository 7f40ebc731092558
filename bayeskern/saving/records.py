"""The one table that ties the names in a file to the code: each record's class, and its fields.

When a class moves or an attribute is renamed, change its place or its attribute here, and files stay as they
are. The names of records and fields are the format. A field is written `field=attribute` where the two
differ. A class also has the fields of its bases, and its constructor's arguments need no entry.
"""

RECORDS = {
    # Estimators
    "Estimator": (
        "estimators.base.Estimator",
        "schema=_schema n_features_in_ feature_names_in_ classes_ kernel_ kernel_names_ kernel_weights_ "
        "fit_report_ n_features_out=_n_features_out metadata_requests",
    ),
    "BayesianEstimator": (
        "estimators.bayesian.BayesianEstimator",
        "model_ likelihood_ posterior=_posterior structure=_structure reference_rows=_reference_rows "
        "kept_rows=_kept_rows noise_variance_ log_marginal_likelihood_",
    ),
    "GPRegressor": ("GPRegressor", ""),
    "GPClassifier": ("GPClassifier", ""),
    "DeepGPRegressor": ("DeepGPRegressor", ""),
    "DeepGPClassifier": ("DeepGPClassifier", ""),
    "BayesianMKLRegressor": ("BayesianMKLRegressor", ""),
    "BayesianMKLClassifier": ("BayesianMKLClassifier", ""),
    "MKLRegressor": ("MKLRegressor", "diagonals=_diagonals expansion=_expansion"),
    "MKLClassifier": (
        "MKLClassifier",
        "diagonals=_diagonals expansion=_expansion row_weights=_row_weights calibration=_calibration "
        "margins=_margins",
    ),
    "RVMRegressor": (
        "RVMRegressor",
        "log_evidence_ relevance_ noise_variance_ excess_variance_ dual_coef_ intercept_ mean=_mean "
        "variance=_variance",
    ),
    "RVMClassifier": ("RVMClassifier", "log_evidence_ relevance_ logits=_logits"),
    "KernelLDA": ("KernelLDA", "ridge_ centres_ priors_ discriminants=_discriminants sharpness=_sharpness"),
    "KernelCCA": ("KernelCCA", "kernel_y_ correlations_ variates=_variates second=_second"),
    "KernelICA": ("KernelICA", "dependence_ components_ mixing_ mean_ sources=_sources"),
    "RandomFeatures": ("RandomFeatures", "features=_features"),
    "FitReport": ("training.run.FitReport", ""),
    "KeptRows": ("diagnosis.KeptRows", "x y positions total losses"),
    "Structure": ("estimators.warm_start.Structure", "arguments columns classes varying knows_noise"),
    # Data and parameters
    "Schema": ("data.schema.Schema", "columns labels missing formats"),
    "Column": ("data.table.Column", "name levels has_text spellings refusal cells time spacing"),
    "MissingValues": ("data.missing.MissingValues", "fillers marked"),
    "Targets": ("engines.Targets", "values known lacks"),
    "Parameter": (
        "Parameter",
        "start raw unit prior constraint floor relative is_set is_guessed is_duration upper_guess",
    ),
    "Prior": ("priors.Prior", "family arguments low high is_assumed"),
    # Kernels
    "Kernel": ("Kernel", "fitted_on=_fitted_on category_positions=_category_positions"),
    "Stationary": ("kernels.stationary.Stationary", "lengthscale"),
    "Matern": ("kernels.Matern", "nu"),
    "RationalQuadratic": ("kernels.RationalQuadratic", "alpha"),
    "Periodic": ("kernels.Periodic", "period"),
    "DotProduct": ("kernels.dot_product.DotProduct", "weight_variance centre"),
    "Polynomial": ("kernels.Polynomial", "degree offset"),
    "ArcCosine": ("kernels.ArcCosine", "degree bias_variance"),
    "Precomputed": ("kernels.Precomputed", "matrix"),
    "Composite": ("kernels.composite.Composite", "parts=_parts"),
    "Sum": ("kernels.sum.Sum", "weights=_weights"),
    "Product": ("kernels.product.Product", ""),
    "Power": ("kernels.product.Power", "exponent"),
    "Composition": ("kernels.composition.Composition", ""),
    "Named": ("kernels.wrappers.Named", "name"),
    "Rescaled": ("kernels.wrappers.Rescaled", "factor"),
    "Normalized": ("kernels.wrappers.Normalized", ""),
    "On": ("kernels.inputs.On", "columns positions"),
    "Standardized": ("kernels.inputs.Standardized", "centre scale"),
    "Stretched": ("kernels.inputs.Stretched", "centre=_centre scale=_scale"),
    "OneHot": ("kernels.inputs.OneHot", "columns sources levels is_category"),
    "Indexed": ("kernels.indexed.Indexed", "columns codes indices"),
    "Warp": ("kernels.warp.Warp", "module standardize probe=_probe"),
    "Encoded": ("kernels.encoded.Encoded", "position codes places store"),
    "DenseRows": ("kernels.row_store._Dense", "rows"),
    "SparseRows": ("kernels.row_store._Sparse", "width starts columns values"),
    "Adaptive": ("kernels.adaptive.Adaptive", "warps mixing"),
    "ColumnWarps": (
        "kernels.adaptive.ColumnWarps",
        "width kept centre deviation limits knots widths means covariances scale bend heights curved",
    ),
    # Feature maps
    "FeatureMap": ("kernels.features.FeatureMap", ""),
    "ExactFeatures": ("kernels.features.Exact", "kernel"),
    "NystromFeatures": ("kernels.features.Nystrom", "kernel landmarks"),
    "StationaryFeatures": (
        "kernels.stationary._StationaryFeatures",
        "kernel origin scales frequencies is_fourier",
    ),
    "ArcCosineFeatures": ("kernels.arccosine._RectifiedPowers", "kernel frequencies"),
    "SumFeatures": ("kernels.sum.Concatenated", "kernel maps widths"),
    "FourierProductFeatures": ("kernels.product._AddedPhases", "maps"),
    "KroneckerFeatures": ("kernels.product._Kronecker", "maps choice scale"),
    "ComposedFeatures": ("kernels.composition._Chain", "maps"),
    "NormalizedFeatures": ("kernels.wrappers._UnitDiagonal", "kernel inner"),
    "TransformedFeatures": ("kernels.features.OnInputs", "wrapper inner is_fourier"),
    "TableFeatures": ("kernels.features.TableFeatures", "names inner"),
    "Sampler": ("kernels.sampler.Sampler", "sampling generator"),
    # Bayesian models
    "Likelihood": (
        "Likelihood",
        "baseline=_baseline scales=_scales unit=_unit columns=_columns known=_known n_latent n_classes slack",
    ),
    "Additive": ("likelihoods.Additive", "noise_variance typical=_typical"),
    "Model": (
        "engines.Model",
        "kernel likelihood mean weight_posterior weak_priors samples most_pairs=_most_pairs",
    ),
    "AllRowsModel": ("engines.shallow.AllRowsModel", "lacking_variances"),
    "ExactGP": ("engines.ExactGP", ""),
    "LeaveOneOutGP": ("engines.leave_one_out.LeaveOneOutGP", "gain"),
    "SparseGP": ("engines.SparseGP", "basis sites dtype"),
    "DeepGP": ("engines.deep.DeepGP", "layers passed_on weights frequencies seed most_draws"),
    "ConstantMean": ("engines.means.ConstantMean", "constant"),
    "ModuleMean": ("engines.means.ModuleMean", "module scales probe=_probe"),
    "Points": ("engines.basis.Points", "terms points size low high"),
    "RandomWeights": ("engines.basis.RandomWeights", "maps widths size diagonals"),
    "Sites": ("engines.sites.Sites", "shift precision frame unit"),
    "MeanField": ("engines.mean_field.MeanField", "loc scale_logit max_scale noise shapes"),
    "PassedInputs": ("engines.layers.PassedInputs", "positions centre scale"),
    "WeightPosterior": (
        "engines.weights.WeightPosterior",
        "prior variance rows loc log_scale coupling hierarchy",
    ),
    "Hierarchy": ("engines.hierarchy.Hierarchy", "groups is_shifted centres spreads log_scale"),
    "WeakPriors": ("engines.weak_priors.WeakPriors", "is_alone"),
    "Posterior": ("engines.posterior.Posterior", "model x y calibration donors"),
    "Calibration": ("engines.calibration.Calibration", "gain excess curve trends"),
    "Donors": ("engines.donors.Donors", "rows lacked is_code categories excess"),
    "Trends": ("engines.trends.Trends", "low high deviation slopes"),
    "NoiseCurve": ("engines.calibration.NoiseCurve", "low high log_noises average"),
    "Conditional": ("engines.Conditional", "factor loc root jitter alpha"),
    "Schedule": ("engines.Schedule", "rate window tolerance least_gain plateaus warm_up betas natural_rates"),
    # Kernel machines
    "Expansion": ("mkl.expansion.Expansion", "terms coefficients intercept"),
    "Selection": ("mkl.rows.Selection", "core positions factor"),
    "SigmoidCalibration": ("mkl.calibration.Calibration", "slopes offsets loss"),
    "Margins": (
        "mkl.bounds.Margins",
        "y values intercept squared_norms of_base_kernels weights mean_diagonals largest_diagonals",
    ),
    "KernelColumns": ("estimators.machines.base.KernelColumns", "kernel rows coefficients intercept"),
    "SecondView": ("estimators.machines.cca._SecondView", "variates"),
    "Sources": ("estimators.machines.ica._Sources", "numbers mean unmixing"),
    "RelevanceVariance": ("estimators.machines.rvm._Variance", "x span roots alpha noise"),
    "ModeratedLogits": ("estimators.machines.rvm._Moderated", "means_and_roots widths"),
}
