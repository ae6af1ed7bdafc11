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

# This one loads before a recipe of the user's own. The features have a fixed length, so the head needs a large inner step.
with_photo_conv:
  defaults:
    - _self_
    - optional photos: ${dataset}
    - optional unit_features: ${algorithm}
  optimizer: muon
  meta_lr: 3e-3
  weight_decay: "${if_contains:${optimizer},muon,0.05}"  # Adam would add it to the gradient, which is far stronger.
  warmup_steps: "${nearest:${steps}, {0: 0, 200: 50}}"
  schedule: linear
  grad_clip: null

# The benchmarks have enough examples for larger training episodes, from which a method learns much faster.
photos/cifar_fs: &benchmark
  defaults:
    - _self_
    - optional /learner_recipe/episodes@_global_: ${algorithm}
  dataset:
    augment: {flip: true, window: 0.75, colour: 0.1}
  train_n_way: ${n_way}
  train_k_shot: 4
  train_n_query: 10
  meta_batch_size: 2
  steps: 3000
  val_every: 1500

photos/mini_imagenet:
  <<: *benchmark
  dataset:
    augment: {flip: true, window: 0.57, colour: 0.1}

episodes/anil, episodes/in_context, episodes/matching, episodes/proto_maml, episodes/protonet, episodes/r2d2:
  train_n_way: "${nearest:${n_way}, {5: 12, 20: 20}}"
  train_k_shot: 3
  train_n_query: 3

# Two such episodes are an ordinary batch of 128 images.
episodes/finetune, episodes/logistic, episodes/meta_baseline, episodes/nearest_neighbor, episodes/simpleshot, episodes/tim:
  train_n_way: 32
  train_k_shot: 1
  train_n_query: 1

# These take several inner steps through the whole network.
episodes/imaml, episodes/maml_pp:
  steps: 2000
  val_every: 1000

episodes/learned_optimizer:
  train_k_shot: ${k_shot}
  steps: 100

# Each inner step has support examples of its own.
episodes/reptile:
  train_k_shot: 12
  train_n_query: 1

unit_features/maml, unit_features/meta_sgd, unit_features/meta_curvature:
  algorithm: {inner_lr: 1.5, inner_steps: 1, test_inner_steps: null}

unit_features/fomaml:
  algorithm: {inner_lr: 1.0, inner_steps: 1, test_inner_steps: null, zero_head: true}

# From the second inner step on, the body moves too. Longer features let the head learn at a rate that the body can bear.
unit_features/maml_pp:
  algorithm: {inner_lr: 0.15, inner_steps: 2, first_order_until: 0.0}
  learner: {feature_norm: 12.0}

unit_features/imaml:
  algorithm: {inner_lr: 0.01, inner_steps: 3, proximal_strength: 15.0, cg_steps: 2}
  learner: {feature_norm: 30.0}
  meta_lr: 1e-3

# Muon takes θ − θ' as a gradient, as the paper allows for Adam.
unit_features/reptile:
  algorithm: {inner_lr: 0.02, inner_steps: 3, inner_optimizer: sgd, inner_batch_size: 20}
  learner: {feature_norm: 30.0}
  meta_lr: 1e-3

unit_features/anil:
  algorithm: {inner_lr: 1.0, inner_steps: 5, zero_head: true}

# Its first step fits the head, and its second moves the body too.
unit_features/finetune:
  algorithm: {inner_steps: 2}

# Its head is fixed, so the features need a large step, which only the last block can bear. Batch norm centres them.
unit_features/boil:
  algorithm: {inner_lr: 6.0}
  adapt_layers: ["*.block5"]
  learner: {norm: true}

# The input gate starts near 0.01, and longer features make up for so small a step. A second step scored lower, and so
# did training without second derivatives.
unit_features/lstm:
  algorithm: {layers: 1, inner_steps: 1, second_order: true, zero_head: true}
  learner: {feature_norm: 25.0}

# A class's score is then 12.5 times a cosine.
unit_features/protonet, unit_features/proto_maml:
  learner: {feature_norm: 2.5}

unit_features/r2d2:
  algorithm: {ridge: 20.0}

# The learner mirrors each image itself.
unit_features/logistic:
  algorithm: {augment: false}

# Muon is for convolutions, and this method trains none.
unit_features/learned_optimizer:
  learner: {widths: [16, 32, 32, 32]}  # The rule has 20 hidden units for each weight.
  optimizer: adam
  grad_clip: 1.0
