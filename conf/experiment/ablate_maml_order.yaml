# @package _global_
# MAML against FOMAML in score and time, with the cosine between their meta-gradients.
figures: all
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algorithm: maml,fomaml
