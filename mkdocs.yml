site_name: meta_exp
site_dir: build/site
use_directory_urls: false
strict: true
exclude_docs: tools/
hooks: [docs/tools/site_hooks.py]
watch: [README.md]
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The pages are plain Markdown, and the site needs no theme, plugin or extension beyond MkDocs's own.
theme:
  name: readthedocs
  highlightjs: false  # so that the site loads nothing from another host

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - How to:
      - Configure, resume and test a run: config.md
      - Run a sweep: sweeps.md
      - Read the dashboard: dashboards.md
      - Log to Weights & Biases: tracking.md
      - Train on your own data: own-data.md
      - Use a pretrained encoder: encoders.md
      - Vary the episodes, or mix data sets: protocols.md
      - Predict: predicting.md
      - Work in Python: python.md
      - Use Lightning: lightning.md
      - Add a method: adding-a-method.md
      - Run reinforcement learning: reinforcement-learning.md
      - Use GPUs and clusters: gpus.md
  - Reference:
      - Terms: terms.md
      - Config keys: keys.md
      - Methods: methods.md
      - Learners: learners.md
      - Data sets: datasets.md
      - Input files: files.md
      - Run folders: runs.md
      - Results: results.md
      - Speed: speed.md
      - Python reference:
          - Contents: reference/index.md
          - reference/episodes.md
          - reference/data.md
          - reference/learners.md
          - reference/algorithms.md
          - reference/rules.md
          - reference/base-classes.md
          - reference/training.md
          - reference/prediction.md
          - reference/reinforcement-learning.md
  - Explanation:
      - Three questions: questions.md
      - The gradient audit: audit.md
      - Architecture and contributing: architecture.md
