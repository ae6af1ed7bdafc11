# @package hydra.sweeper.params
meta_lr: tag(log, interval(3e-4, 2e-2))
algorithm.full_context: choice(false, true)
