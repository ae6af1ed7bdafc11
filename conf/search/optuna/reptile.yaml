# @package hydra.sweeper.params
meta_lr: interval(0.1, 1.0)
algorithm.inner_lr: tag(log, interval(3e-4, 3e-2))
algorithm.inner_steps: int(interval(3, 12))
