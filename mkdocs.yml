site_name: bayeskern
use_directory_urls: false  # so that the built pages open from disk
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
hooks: [docs/generators/hooks.py]
exclude_docs: generators/
extra_css: [manual.css]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
nav:
  - Overview: index.md
  - Choosing a model: choosing.md
  - Moving from other libraries: moving.md
  - Tutorials:
      - tutorials/1-table.md
      - tutorials/2-trend-and-season.md
      - tutorials/3-networks.md
      - tutorials/4-deep.md
      - tutorials/5-sources.md
      - tutorials/6-does-it-help.md
      - tutorials/7-plugin.md
      - tutorials/8-pyro.md
      - tutorials/9-counts-and-survival.md
      - tutorials/10-optimisation.md
      - tutorials/11-search.md
  - Fitting and predicting: [models.md, priors.md, default.md, forecasts.md, search.md, views.md, deep.md, tables.md, unusual_rows.md, likelihoods.md, known_rows.md, outputs.md, optimisation.md, saving.md, neighbours.md, large.md, limits.md]
  - Understanding: [diagnose.md, summary.md, explain.md, plots.md, compare.md]
  - Kernels: [kernels.md, networks.md, objects.md, images.md]
  - Kernel machines: [mkl.md, strategies.md, machines.md]
  - Extending: [plugins.md, pyro.md, architecture.md]
  - Reference: [catalogue/kernels.md, catalogue/strategies.md, catalogue/hyperkernels.md, reference.md]
  - Figures: [default_figures.md, speed.md, benchmarks.md, target_figures.md, published.md]
