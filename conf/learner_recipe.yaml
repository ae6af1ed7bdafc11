# The hyperparameters that a learner needs, whatever the data set. They win over the algorithm's recipe.

# Rates that suit a new network would wreck a pretrained one. Only its head adapts, and its body learns slowly.
timm, torchvision:
  defaults:
    - optional pretrained: ${algorithm}
  adapt_layers: [head]
  optimizer: adam
  meta_lr: 1e-4
  meta_batch_size: 1
  steps: 100
  val_every: 100

# A pretrained learner's features have a fixed length, so its head needs a large inner step.
pretrained/maml, pretrained/fomaml, pretrained/meta_sgd, pretrained/meta_curvature:
  algorithm: {inner_lr: 2.0}

pretrained/maml_pp:
  algorithm: {inner_lr: 1.0}

pretrained/imaml:
  algorithm: {inner_lr: 0.5, inner_steps: 10, proximal_strength: 0.1}

pretrained/r2d2:
  algorithm: {ridge: 10.0}

pretrained/anil:
  algorithm: {inner_lr: 1.0, inner_steps: 10}

# This learner starts as the frozen encoder, which may already be the best choice. It overfits early.
features:
  steps: 500
  val_every: 100
  validate_start: true

# Its LoRA weights start without effect, so step 0 is the frozen encoder. Each step passes through the whole model.
transformer:
  defaults:
    - _self_
    - optional lora: ${algorithm}
  encoder: null
  dataset:
    tokenizer: ${learner.name}
  validate_start: true
  train_n_query: 2
  meta_batch_size: 2
  steps: 100
  val_every: 100
  val_tasks: 100

# The head starts at zero, so the LoRA weights get their first gradient in the second inner step. Longer features let
# the head learn at a rate that is small enough for them.
lora/maml, lora/fomaml, lora/meta_sgd, lora/meta_curvature, lora/maml_pp:
  algorithm: {inner_lr: 0.5, inner_steps: 2}
  learner: {feature_norm: 8.0}
  adapt_layers: ["*"]
  meta_lr: 5e-4
  schedule: cosine

# Each further rate that it tried would cost another meta-validation.
lora/finetune:
  algorithm: {inner_lr: 0.5, inner_steps: 2}
  learner: {feature_norm: 8.0}

# A class's score is then about 10 times a cosine.
lora/protonet:
  learner: {feature_norm: 2.2}
  meta_lr: 1e-3
  schedule: cosine
