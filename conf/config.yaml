# Later entries win, and the command line wins over all. Entries with a $ load by themselves: `recipe_for`, for
# example, is the data set's section of conf/recipe/ALGORITHM.yaml.
# `meta-train --explain KEY` shows what a key means, and each file that set it.
defaults:
  - _self_
  - launch
  - optional outer_loop: ${algorithm},${dataset},${learner}
  - learner: conv4
  - algorithm: maml
  - optional rl: null  # an RL data set picks the RL form of the algorithm
  - dataset: glyphs
  - device: auto
  - logger: wandb
  - recipe_for: ${algorithm},${dataset},${learner}
  - optional learner_recipe: ${learner}
  - protocol: balanced
  - ways: null
  - shots: null
  - launcher: null
  - sweeper: grid
  - optional search: ${sweeper}/${algorithm}
  - optional search@hydra.sweeper.params: ${sweeper}/${learner}
  - experiment: null
  - debug: null

encoder: null

# The evaluation episode. Each data set has its own values.
n_way: 5
k_shot: 1
n_query: 5
query_norm: batch

# The training episode.
train_n_way: ${n_way}
train_k_shot: ${k_shot}
train_n_query: ${n_query}
train_query_norm: ${query_norm}
adapt_layers: ["*"]

# The outer loop.
seed: 0
steps: 2000
meta_batch_size: 8
optimizer: adam
meta_lr: 1e-3
weight_decay: null
warmup_steps: 0
schedule: constant
grad_clip: null
grad_clip_by: norm
patience: null
init_from: null
pretrain: null
first_stage: {}
seen: leave_out
callbacks: {}
trainer: {}

val_every: 250
validate_start: false
val_tasks: 200
test_tasks: 1000
log_every: 10
figures: default  # none, or all with the costly ones

engine: auto
chunk_size: null
recompute: false
precision: float32
deterministic: false

name: null
tags: []
stage: all
checkpoint: null
ensemble: 1
resume: null
repeat: null
trust: false
data_dir: data
compare: []
prune: none
parallel: auto
