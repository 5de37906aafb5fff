site_name: fake_tensor
site_dir: build/site
# The pages then also open straight from the folder.
use_directory_urls: false

theme:
  name: readthedocs
  # It would be fetched from another site.
  highlightjs: false

# Under --strict, a warning fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

nav:
  - Overview: index.md
  - Guides:
      - guides/install.md
      - guides/gpu-tests.md
      - guides/testing.md
      - guides/planning.md
      - guides/ci.md
      - guides/cpp-export.md
      - guides/output-inference.md
      - guides/deferred-init.md
  - Reference:
      - reference/api.md
      - reference/mode.md
      - reference/values.md
      - reference/computed.md
      - reference/tensor-kinds.md
      - reference/operators.md
      - reference/machine.md
      - reference/time.md
      - reference/compiled.md
      - reference/cuda.md
      - reference/command.md
      - reference/verdict.md
      - reference/sweeps.md
      - reference/ranks.md
      - reference/missing.md
      - reference/files.md
      - reference/export.md
      - reference/cpp-export.md
      - reference/process-effects.md
  - Internals:
      - internals/architecture.md
      - internals/adding-a-rule.md
      - internals/performance.md
