# @package hydra.sweeper.params
meta_lr: tag(log, interval(3e-4, 2e-2))
algorithm.output_scale: tag(log, interval(1e-2, 1.0))
