site_name: relation-detr
site_dir: build/site
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Contents: index.md
      - tutorial.md
      - which-model.md
      - ultralytics.md
  - Data:
      - data.md
      - labelling.md
      - augmentation.md
  - Train:
      - auto: auto.md
      - training.md
      - fine-tuning.md
      - masks.md
      - rotated.md
      - keypoints.md
      - python.md
  - Use:
      - evaluation.md
      - prediction.md
      - counting.md
      - deployment.md
      - serving.md
      - troubleshooting.md
  - Reference:
      - config.md
      - reference.md
      - models.md
      - formats.md
      - performance.md
      - status.md
      - architecture.md
