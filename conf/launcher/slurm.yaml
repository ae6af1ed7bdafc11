# @package _global_
# A SLURM job for each trial. One that runs out of time or is preempted is requeued, and resumes.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    name: meta-train
    timeout_min: 240
    cpus_per_task: 4
    gpus_per_node: 1
    mem_gb: 16
    max_num_timeout: 10
