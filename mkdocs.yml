site_name: causax
theme:
  name: readthedocs
  highlightjs: false
strict: true
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
nav:
  - Start:
      - A tour: index.md
      - choosing.md
      - reading.md
      - coming-from.md
  - Use:
      - tables.md
      - ties.md
      - series.md
      - hidden.md
      - fits.md
      - factors.md
      - skeleton.md
      - analysis.md
      - plots.md
      - saving.md
      - sweeps.md
      - simulate.md
      - datasets.md
  - Extend:
      - kernels.md
      - composing.md
      - architecture.md
  - Methods and results:
      - order.md
      - families.md
      - methods.md
      - experiments.md
      - benchmarks.md
  - Reference:
      - api.md
      - cli.md
      - changelog.md
