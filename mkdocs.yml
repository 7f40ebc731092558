site_name: bayeskern
use_directory_urls: false  # so that the built pages open from disk
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
hooks: [docs/generators/hooks.py]
exclude_docs: generators/
extra_css: [manual.css]
markdown_extensions:
  - tables
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
nav:
  - Start: [Overview: index.md, choosing.md, moving.md]
  - User guide:
      - guide/tables.md
      - guide/time-series.md
      - guide/maps.md
      - guide/groups.md
      - guide/counts.md
      - guide/sources.md
      - guide/optimisation.md
      - guide/large-data.md
      - guide/checking.md
      - guide/extending.md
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
  - Theory:
      - theory/gp.md
      - theory/arc-cosine.md
      - theory/deep-gp.md
      - theory/bayesian-mkl.md
      - theory/strategies.md
      - theory/hyperkernels.md
  - Reference:
      - Models: [models.md, priors.md, default.md, forecasts.md, search.md, views.md, deep.md, neighbours.md]
      - Data: [tables.md, unusual_rows.md, likelihoods.md, known_rows.md, outputs.md]
      - Using a model: [optimisation.md, saving.md, large.md, limits.md]
      - Understanding a fit: [diagnose.md, summary.md, explain.md, plots.md, compare.md]
      - Kernels: [kernels.md, networks.md, objects.md, images.md]
      - Kernel machines: [mkl.md, strategies.md, machines.md]
      - Extending: [plugins.md, pyro.md, architecture.md]
      - Every class: [catalogue/kernels.md, catalogue/strategies.md, catalogue/hyperkernels.md, reference.md]
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/tables.md
      - benchmarks/forecasts.md
      - benchmarks/maps.md
      - benchmarks/targets.md
      - benchmarks/sources.md
      - benchmarks/optimisation.md
      - benchmarks/deep.md
      - benchmarks/kernels.md
      - benchmarks/reliability.md
      - benchmarks/speed.md
      - benchmarks/published.md
