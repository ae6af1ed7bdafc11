# wandb sweep examples/wandb-sweep.yaml, then wandb agent with the id that it prints.
# Trials stop before the meta-test. Afterwards, test the best alone with `meta-train resume=RUN stage=all`.
method: bayes
metric:
  name: best_val/accuracy
  goal: maximize
parameters:
  meta_lr:
    distribution: log_uniform_values
    min: 0.0003
    max: 0.02
  algorithm.inner_lr:
    values: [0.1, 0.2, 0.4]
command:
  - ${env}
  - ${interpreter}
  - -m
  - meta_exp.train
  - stage=train
  - ${args_no_hyphens}
