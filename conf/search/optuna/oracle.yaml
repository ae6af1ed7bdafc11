# @package hydra.sweeper.params
meta_lr: tag(log, interval(3e-4, 2e-2))
