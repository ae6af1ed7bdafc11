# @package _global_
# Rates that suit a new network would wreck a pretrained one. Only its head adapts, and its body learns slowly.
defaults:
  - optional pretrained: ${algorithm}

adapt_layers: [head]
optimizer: adam
meta_lr: 1e-4
meta_batch_size: 1
steps: 100
val_every: 100
