site_name: sufdim
site_description: Sufficient dimension reduction that says what can be trusted
theme:
  font: false
  features: [content.code.copy, navigation.sections]
nav:
  - Start: index.md
  - How to:
      - Explain a table: tutorial.md
      - Predict with intervals: prediction.md
      - Reduce a simulator: simulators.md
      - Analyze survival times: survival.md
      - Analyze surveys and repeated measurements: dependent-rows.md
      - Analyze wide data: wide-data.md
      - Analyze large data: large-data.md
      - Teach with population models: teaching.md
  - Methods:
      - Choosing an operator: choosing-an-operator.md
      - CentralSubspace: central-subspace.md
      - Moment estimators: estimators.md
      - Inference: inference.md
      - Checks: checks.md
      - Results: figures.md
  - Reference:
      - Reports: report.md
      - Findings: findings.md
      - Input files: input-files.md
      - Saved models: saved-models.md
      - Population models: population.md
      - Python: api.md
      - Command line: cli.md
      - Coming from other tools: coming-from.md
      - Glossary and bibliography: glossary.md
      - Contributing: contributing.md
markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@4/tex-svg.js
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
