# Published figures, each with its source and as much of its protocol as is known, in this project's keys.
#   shots:     the figure for each K; accuracies in percent, with the 95% interval over tasks where given
#   protocol:  a run's differences from these values are listed beside the figure; by_shots adds values for one K
#   when:      picks among several figures for one method and problem; the first is the default
# inner_lr is on the mean loss, so the MAML paper's α appears as α·N.

protocols:
  omniglot: &omniglot {dataset.split: characters, dataset.rotate: true}
  maml_omniglot_5: &maml_omniglot_5
    <<: *omniglot
    query_norm: batch
    choices.learner: conv4
    learner.width: 64
    learner.downsample: stride
    steps: 60000
    meta_batch_size: 32
    meta_lr: 0.001
    algorithm.inner_lr: 2.0
    algorithm.inner_steps: 1
    algorithm.test_inner_steps: 3
  ravi_learner: &ravi_learner {choices.learner: conv4, learner.width: 32, learner.downsample: pool}
  maml_mini_imagenet: &maml_mini_imagenet
    <<: *ravi_learner
    query_norm: batch
    steps: 60000
    meta_lr: 0.001
    train_n_query: 15
    algorithm.inner_lr: 0.05
    algorithm.inner_steps: 5
    algorithm.test_inner_steps: 10
  maml_sinusoid: &maml_sinusoid
    {choices.learner: mlp, train_k_shot: 10, steps: 70000, meta_batch_size: 25, meta_lr: 0.001, algorithm.inner_steps: 1}
  reptile_omniglot_5: &reptile_omniglot_5
    <<: *omniglot
    train_k_shot: 10
    steps: 100000
    meta_batch_size: 5
    algorithm.inner_lr: 0.001
    algorithm.inner_steps: 5
    algorithm.test_inner_steps: 50

sources:
  - &finn Finn, Abbeel and Levine, 2017
  - &ravi Ravi and Larochelle, 2017
  - &nichol Nichol, Achiam and Schulman, 2018
  - &vinyals Vinyals et al., 2016
  - &antoniou Antoniou, Edwards and Storkey, 2019
  - &bertinetto Bertinetto et al., 2019

notes:
  - &unknown Its training recipe isn't recorded here, so more may differ.
  - &ensemble An ensemble of checkpoints. Its training recipe isn't recorded here, so more may differ.
  - &quoted "On a four-layer network, as other repositories quote it. Its training recipe isn't recorded here."
  - &rllab Measured in rllab's simulator, so not directly comparable.

figures:
  - {algorithm: maml, dataset: omniglot, n_way: 5, shots: {1: 98.7 ± 0.4, 5: 99.9 ± 0.1}, source: *finn,
     protocol: *maml_omniglot_5}
  - {algorithm: maml, dataset: omniglot, n_way: 5, shots: {1: 89.7 ± 1.1, 5: 97.5 ± 0.6}, source: *finn,
     when: {choices.learner: omniglot_mlp}, protocol: *maml_omniglot_5}
  - {algorithm: maml, dataset: omniglot, n_way: 20, shots: {1: 95.8 ± 0.3, 5: 98.9 ± 0.2}, source: *finn,
     protocol: {<<: *maml_omniglot_5, meta_batch_size: 16, algorithm.inner_steps: 5, algorithm.test_inner_steps: 5}}
  - {algorithm: maml, dataset: mini_imagenet, n_way: 5, shots: {1: 48.70 ± 1.84, 5: 63.11 ± 0.92}, source: *finn,
     protocol: *maml_mini_imagenet, by_shots: &maml_tasks {1: {meta_batch_size: 4}, 5: {meta_batch_size: 2}}}
  - {algorithm: maml, dataset: cifar_fs, n_way: 5, shots: {1: 58.9 ± 1.9, 5: 71.5 ± 1.0}, source: *bertinetto,
     note: *unknown}

  - {algorithm: fomaml, dataset: omniglot, n_way: 5, shots: {1: "98.3", 5: "99.2"}, source: *nichol,
     protocol: {<<: *omniglot, query_norm: batch}, note: *unknown}
  - {algorithm: fomaml, dataset: omniglot, n_way: 20, shots: {1: "89.4", 5: "97.9"}, source: *nichol,
     protocol: {<<: *omniglot, query_norm: batch}, note: *unknown}
  - {algorithm: fomaml, dataset: mini_imagenet, n_way: 5, shots: {1: 48.07 ± 1.75, 5: 63.15 ± 0.91}, source: *finn,
     protocol: *maml_mini_imagenet, by_shots: *maml_tasks}

  - {algorithm: lstm, dataset: mini_imagenet, n_way: 5, shots: {1: 43.44 ± 0.77, 5: 60.60 ± 0.71}, source: *ravi,
     protocol: {<<: *ravi_learner, query_norm: support, train_query_norm: batch, meta_batch_size: 1, meta_lr: 0.001,
                train_n_query: 15, algorithm.layers: 2},
     by_shots: {1: {steps: 75000, algorithm.inner_steps: 12}, 5: {steps: 50000, algorithm.inner_steps: 8}}}
  - {algorithm: finetune, dataset: mini_imagenet, n_way: 5, shots: {1: 28.86 ± 0.54, 5: 49.79 ± 0.79}, source: *ravi,
     protocol: *ravi_learner, note: *unknown}
  - {algorithm: nearest_neighbor, dataset: mini_imagenet, n_way: 5, shots: {1: 41.08 ± 0.70, 5: 51.04 ± 0.65},
     source: *ravi, protocol: *ravi_learner, note: *unknown}

  - {algorithm: matching, dataset: omniglot, n_way: 5, shots: {1: "98.1", 5: "98.9"}, source: *vinyals,
     protocol: *omniglot, note: *unknown}
  - {algorithm: matching, dataset: omniglot, n_way: 20, shots: {1: "93.8", 5: "98.5"}, source: *vinyals,
     protocol: *omniglot, note: *unknown}
  - {algorithm: matching, dataset: mini_imagenet, n_way: 5, shots: {1: "43.40", 5: "51.09"}, source: *ravi,
     when: {algorithm.full_context: false}, note: *unknown}
  - {algorithm: matching, dataset: mini_imagenet, n_way: 5, shots: {1: "43.56", 5: "55.31"}, source: *ravi,
     when: {algorithm.full_context: true}, note: *unknown}

  - {algorithm: reptile, dataset: omniglot, n_way: 5, shots: {1: "97.68", 5: "99.48"}, source: *nichol,
     when: {query_norm: batch}, protocol: *reptile_omniglot_5}
  - {algorithm: reptile, dataset: omniglot, n_way: 5, shots: {1: "95.39", 5: "98.90"}, source: *nichol,
     when: {query_norm: support}, protocol: *reptile_omniglot_5}
  - {algorithm: reptile, dataset: omniglot, n_way: 20, shots: {1: "89.43", 5: "97.12"}, source: *nichol,
     when: {query_norm: batch}, protocol: *omniglot, note: *unknown}
  - {algorithm: reptile, dataset: omniglot, n_way: 20, shots: {1: "88.14", 5: "96.65"}, source: *nichol,
     when: {query_norm: support}, protocol: *omniglot, note: *unknown}
  - {algorithm: reptile, dataset: mini_imagenet, n_way: 5, shots: {1: "49.97", 5: "65.99"}, source: *nichol,
     when: {query_norm: batch}, note: *unknown}
  - {algorithm: reptile, dataset: mini_imagenet, n_way: 5, shots: {1: "47.07", 5: "62.74"}, source: *nichol,
     when: {query_norm: support}, note: *unknown}

  - {algorithm: meta_sgd, dataset: omniglot, n_way: 5, shots: {1: "99.53", 5: "99.93"}, source: "Li et al., 2017",
     protocol: *omniglot, note: *unknown}
  - {algorithm: maml_pp, dataset: omniglot, n_way: 5, shots: {1: "99.47", 5: "99.93"}, source: *antoniou,
     protocol: *omniglot, note: *ensemble}
  - {algorithm: maml_pp, dataset: omniglot, n_way: 20, shots: {1: "97.65", 5: "99.33"}, source: *antoniou,
     protocol: *omniglot, note: *ensemble}
  - {algorithm: maml_pp, dataset: mini_imagenet, n_way: 5, shots: {1: "52.15", 5: "68.32"}, source: *antoniou,
     note: *ensemble}
  - {algorithm: protonet, dataset: omniglot, n_way: 20, shots: {1: "96.0", 5: "98.9"},
     source: "Snell, Swersky and Zemel, 2017", note: *unknown}
  - {algorithm: protonet, dataset: mini_imagenet, n_way: 5, shots: {1: "49.42", 5: "68.20"},
     source: "Snell, Swersky and Zemel, 2017", note: *unknown}
  - {algorithm: protonet, dataset: cifar_fs, n_way: 5, shots: {1: "55.5", 5: "72.0"}, source: *bertinetto,
     note: *unknown}
  - {algorithm: r2d2, dataset: cifar_fs, n_way: 5, shots: {1: "65.3", 5: "79.4"}, source: *bertinetto,
     note: "From Lee et al.'s table, with a wide conv4. Its training recipe isn't recorded here, so more may differ."}
  - {algorithm: logistic, dataset: cifar_fs, n_way: 5, shots: {1: 62.7 ± 0.8, 5: 78.7 ± 0.5},
     source: "Tian et al., 2020", protocol: {algorithm.augment: true}, note: *quoted}
  - {algorithm: logistic, dataset: mini_imagenet, n_way: 5, shots: {1: 55.25 ± 0.58, 5: 71.56 ± 0.52},
     source: "Tian et al., 2020", protocol: {algorithm.augment: true}, note: *quoted}
  - {algorithm: simpleshot, dataset: mini_imagenet, n_way: 5, shots: {1: 49.69 ± 0.19, 5: 66.92 ± 0.17},
     source: "Wang et al., 2019", protocol: {algorithm.centre: true}, note: *quoted}
  - {algorithm: boil, dataset: mini_imagenet, n_way: 5, shots: {1: 49.61 ± 0.16, 5: 66.45 ± 0.37},
     source: "Oh et al., 2021", note: *quoted}

  - {algorithm: maml, dataset: sinusoid, shots: {5: "0.35"}, source: *finn,
     when: {algorithm.test_inner_steps: 10}, protocol: *maml_sinusoid}
  - {algorithm: maml, dataset: sinusoid, shots: {5: "0.38"}, source: *finn,
     when: {algorithm.test_inner_steps: 5}, protocol: *maml_sinusoid}
  - {algorithm: maml, dataset: sinusoid, shots: {5: "0.67"}, source: *finn,
     when: {algorithm.test_inner_steps: 1}, protocol: *maml_sinusoid}
  - {algorithm: finetune, dataset: sinusoid, shots: {5: "2.19"}, source: *finn,
     when: {algorithm.test_inner_steps: 10}, note: *unknown}
  - {algorithm: finetune, dataset: sinusoid, shots: {5: "2.23"}, source: *finn,
     when: {algorithm.test_inner_steps: 5}, note: *unknown}
  - {algorithm: finetune, dataset: sinusoid, shots: {5: "2.41"}, source: *finn,
     when: {algorithm.test_inner_steps: 1}, note: *unknown}

  # K counts trajectories. The paper adapts to 20 in training, and on navigation to 40 at test.
  - {algorithm: maml, dataset: navigation, shots: {20: "-3.23", 40: "-3.23"}, source: *finn,
     when: {algorithm.test_inner_steps: 3}, protocol: &navigation {k_shot: 40, train_k_shot: 20, algorithm.inner_steps: 1}}
  - {algorithm: maml, dataset: navigation, shots: {20: "-3.33", 40: "-3.33"}, source: *finn,
     when: {algorithm.test_inner_steps: 2}, protocol: *navigation}
  - {algorithm: maml, dataset: navigation, shots: {20: "-11.68", 40: "-11.68"}, source: *finn,
     when: {algorithm.test_inner_steps: 1}, protocol: *navigation}
  - {algorithm: maml, dataset: navigation, shots: {20: "-40.41", 40: "-40.41"}, source: *finn,
     when: {algorithm.test_inner_steps: 0}, protocol: *navigation}
  - {algorithm: maml, dataset: cheetah_dir, shots: {20: "315.65"}, source: *finn, note: *rllab,
     when: {algorithm.test_inner_steps: 3}, protocol: &cheetah {meta_batch_size: 40, algorithm.inner_steps: 1}}
  - {algorithm: maml, dataset: cheetah_dir, shots: {20: "313.48"}, source: *finn, note: *rllab,
     when: {algorithm.test_inner_steps: 2}, protocol: *cheetah}
  - {algorithm: maml, dataset: cheetah_dir, shots: {20: "293.19"}, source: *finn, note: *rllab,
     when: {algorithm.test_inner_steps: 1}, protocol: *cheetah}
  - {algorithm: maml, dataset: cheetah_dir, shots: {20: "-50.69"}, source: *finn, note: *rllab,
     when: {algorithm.test_inner_steps: 0}, protocol: *cheetah}
