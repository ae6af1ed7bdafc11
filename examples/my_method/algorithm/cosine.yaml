# @package _global_
algorithm:
  _target_: cosine.CosinePrototypes
  scale: 10.0

optimizer: adamw
