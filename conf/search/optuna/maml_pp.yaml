# @package hydra.sweeper.params
meta_lr: tag(log, interval(3e-4, 2e-2))
algorithm.inner_lr: tag(log, interval(1e-3, 1.0))
algorithm.first_order_until: interval(0, 0.5)
