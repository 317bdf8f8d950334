site_name: torch_geometric_sagman
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/grouped_names.py]
            docstring_options: { warn_missing_types: false }
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - tutorial.md
  - Jobs:
      - scoring.md
      - risk.md
      - review.md
      - causes.md
      - gate.md
      - training.md
      - hardening.md
      - attacks.md
      - retraining.md
      - scale.md
  - Topics:
      - reading.md
      - models.md
      - graphs.md
      - perturbations.md
      - lightning.md
      - metrics.md
      - method.md
      - architecture.md
  - Reference:
      - reference/settings.md
      - reference/scoring.md
      - reference/risk.md
      - reference/decisions.md
      - reference/remedies.md
      - reference/retraining.md
      - reference/metrics.md
      - reference/plots.md
      - reference/errors.md
  - Measurements:
      - measurements/index.md
      - measurements/ranking.md
      - measurements/decisions.md
      - measurements/remedies.md
      - measurements/retraining.md
      - measurements/speed.md
      - measurements/paper.md
