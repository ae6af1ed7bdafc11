# @package _global_
# Hydra's own settings. A run writes its config and log itself, as Hydra would overwrite an earlier run's.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}${in_folder_name:${oc.select:name,null}}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}${in_folder_name:${oc.select:name,null}}-sweep
    subdir: .
