# The options of launcher=joblib.
_target_: meta_exp.sweeps.places.ThisMachine
n_jobs: null  # another name for parallel
