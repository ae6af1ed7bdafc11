# The options of sweeper=optuna.
_target_: meta_exp.sweeps.search.Study
n_trials: 30  # settings in each cell
n_jobs: null  # another name for parallel
sampler:
  _target_: optuna.samplers.TPESampler
  seed: null
storage: null  # the address of a database, in place of optuna.db in the sweep's folder
study_name: null
params: null
