# @package _global_
# Hydra's own settings. A run writes its config and log itself, as Hydra would overwrite an earlier run's.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}-sweep
    subdir: .
  help:
    app_name: meta-train
    header: |
      meta-train: meta-train a few-shot method, select on meta-validation, and meta-test.

        meta-train dataset=omniglot algorithm=fomaml shots=5shot      one run
        meta-train -m algorithm.inner_lr=0.1,0.4 seed=0,1,2           a sweep
        meta-train resume=FOLDER                                      continue a run or a sweep
        meta-train stage=test checkpoint=FOLDER                       meta-test its best checkpoint
        meta-train dataset=omniglot --explain meta_lr                 a key's meaning, and the files that set it
        meta-train dataset=omniglot --cfg job --resolve               the whole config, without running it
