# @package hydra.sweeper.params
# The space that sweeper=optuna searches for each algorithm.

maml, fomaml, proto_maml, boil:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.inner_lr: tag(log, interval(1e-3, 1.0))
  algorithm.inner_steps: int(interval(1, 3))

anil:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.inner_lr: tag(log, interval(1e-3, 1.0))
  algorithm.inner_steps: int(interval(1, 10))

maml_pp:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.inner_lr: tag(log, interval(1e-3, 1.0))
  algorithm.first_order_until: interval(0, 0.5)

meta_sgd, meta_curvature:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.inner_lr: tag(log, interval(1e-3, 1.0))

imaml:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.inner_lr: tag(log, interval(1e-3, 0.2))
  algorithm.proximal_strength: tag(log, interval(0.1, 5.0))

r2d2:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.ridge: tag(log, interval(0.1, 100.0))

reptile:
  meta_lr: interval(0.1, 1.0)
  algorithm.inner_lr: tag(log, interval(3e-4, 3e-2))
  algorithm.inner_steps: int(interval(3, 12))

lstm:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.inner_steps: int(interval(2, 12))
  algorithm.layers: choice(1, 2)

learned_optimizer:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.output_scale: tag(log, interval(1e-2, 1.0))

finetune:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.inner_steps: int(interval(1, 20))

matching:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.full_context: choice(false, true)

in_context:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.layers: int(interval(1, 4))

meta_baseline:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.pretrain_until: interval(0.3, 1.0)

protonet, nearest_neighbor, simpleshot, logistic, tim, oracle:
  meta_lr: tag(log, interval(3e-4, 2e-2))

# The ranges below replace those above, which would miss the values that suit these learners.
photo_conv:
  defaults:
    - optional optuna/photo_conv@_here_: ${algorithm}

photo_conv/maml, photo_conv/fomaml, photo_conv/meta_sgd, photo_conv/meta_curvature:
  algorithm.inner_lr: tag(log, interval(0.1, 5.0))

photo_conv/boil:
  algorithm.inner_lr: tag(log, interval(1.0, 30.0))

photo_conv/imaml:
  algorithm.inner_lr: tag(log, interval(2e-3, 3e-2))
  algorithm.proximal_strength: tag(log, interval(2.0, 30.0))

photo_conv/reptile:
  meta_lr: tag(log, interval(3e-4, 2e-2))
  algorithm.inner_lr: tag(log, interval(3e-3, 0.1))
  algorithm.inner_steps: int(interval(2, 6))

photo_conv/lstm:
  algorithm.inner_steps: int(interval(1, 4))

timm, torchvision:
  defaults:
    - _self_
    - optional optuna/pretrained@_here_: ${algorithm}
  meta_lr: tag(log, interval(1e-5, 1e-3))

pretrained/maml, pretrained/fomaml, pretrained/meta_sgd, pretrained/meta_curvature, pretrained/maml_pp, pretrained/anil:
  algorithm.inner_lr: tag(log, interval(0.1, 10.0))

pretrained/imaml:
  algorithm.inner_lr: tag(log, interval(0.05, 2.0))
  algorithm.proximal_strength: tag(log, interval(0.02, 0.5))

auto, features, transformer:
  defaults:
    - optional optuna/vectors@_here_: ${algorithm}

vectors/anil:
  algorithm.inner_lr: tag(log, interval(1e-3, 20.0))

vectors/imaml, vectors/reptile:
  algorithm.inner_lr: tag(log, interval(1e-3, 0.4))

vectors/fomaml:
  meta_lr: tag(log, interval(3e-6, 2e-2))

# In reinforcement learning, this is the limit on the KL divergence.
policy, tanh_policy:
  meta_lr: tag(log, interval(3e-3, 0.1))
