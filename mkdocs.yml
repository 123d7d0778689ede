site_name: nnfront
site_description: torch.nn's way of building models, compiled by JAX
strict: true
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__
not_in_nav: |
  /legacy_compat/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
plugins: [search]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub gives, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - porting.md
      - faq.md
      - notebooks/README.md
  - Guides:
      - compilation.md
      - optimizers.md
      - saving.md
      - checkpoints.md
      - torch.md
      - hooks.md
      - inspection.md
      - reparametrizing.md
      - transforms.md
      - precision.md
      - accelerators.md
      - scale.md
      - hosts.md
      - export.md
      - ops.md
  - Reference:
      - layers.md
      - thnn.md
      - speed.md
      - API:
          - Contents: api/README.md
          - nnfront: api/nnfront.md
          - Layers: api/layers.md
          - nnfront.functional: api/nnfront.functional.md
          - nnfront.init: api/nnfront.init.md
          - nnfront.optim: api/nnfront.optim.md
          - nnfront.optim.lr_scheduler: api/nnfront.optim.lr_scheduler.md
          - nnfront.optim.swa_utils: api/nnfront.optim.swa_utils.md
          - nnfront.utils: api/nnfront.utils.md
          - nnfront.utils.parametrizations: api/nnfront.utils.parametrizations.md
          - nnfront.utils.parametrize: api/nnfront.utils.parametrize.md
          - nnfront.utils.prune: api/nnfront.utils.prune.md
          - nnfront.utils.rnn: api/nnfront.utils.rnn.md
          - nnfront.distributed: api/nnfront.distributed.md
          - nnfront.ops: api/nnfront.ops.md
          - legacy_compat: api/legacy_compat.md
          - legacy_compat.c10: api/legacy_compat.c10.md
          - THNN functions: api/thnn.md
      - CHANGELOG.md
  - Contributing:
      - CONTRIBUTING.md
      - architecture.md
      - testing.md
