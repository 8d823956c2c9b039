site_name: Ranvier
site_description: Event-driven (spiking) computation for JAX, on a C++ and CUDA engine
site_dir: build/site
use_directory_urls: false # So that the site opens from a folder.
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false # No requests to other sites.
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

extra_css: [wide.css]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            extensions: [tools/docs_exports.py]
            filters: public
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }

nav:
  - Home: index.md
  - first-steps.md
  - translate.md
  - Tutorials: [simulate.md, train.md, speed-up.md, custom-kernels.md]
  - Networks:
      - models.md
      - operators.md
      - generated.md
      - simulation.md
      - plasticity.md
      - fused-scan.md
      - training.md
  - Files: [files.md, nir.md, checkpoints.md]
  - Hardware: [gpu.md, sharding.md, benchmarks.md]
  - Kernels and C++: [compiling-kernels.md, kernel-languages.md, layout.md, cpp.md]
  - More: [brainevent.md, parallel-rnn.md, architecture.md]
  - API reference:
      - api/ranvier.md
      - api/models.md
      - api/simulation.md
      - api/random.md
      - api/nir.md
      - api/plot.md
      - api/sharding.md
      - api/pararnn.md
      - api/layout.md
      - api/config.md
