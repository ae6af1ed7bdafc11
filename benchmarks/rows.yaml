# The measured rows. reproduce.py runs them, and results_page.py writes docs/results.md and results/README.md.
page: |
  # Results

  <!-- Written by benchmarks/results_page.py. Edit benchmarks/rows.yaml. -->

  These runs trained on a CPU, on nothing but a benchmark's training classes.
  [The ledger](../benchmarks/results/README.md) has every row, with its command, hardware and both `query_norm` modes.

  ## The protocol

  - Hyperparameters and checkpoints are chosen on meta-validation alone, and each run is then meta-tested once.
  - `±` is the 95% interval over 2,000 tasks, unless a table says otherwise. With several seeds, the score and the
    interval are their means, and SD is the spread of their scores.
  - **† marks a transductive score:** under [`query_norm=batch`](config.md#episodes), a query's answer depends on the
    other queries, as in the MAML paper. The score under `support` treats each query alone.
  - Time runs from launch to result, with compiling and evaluation. On one thread it is processor time. A run that starts
    from another's weights includes that run's time.
  - Another kind of processor rounds differently, so there expect a score to move as it does with another seed.
  - [`published.yaml`](../meta_exp/report/published.yaml) has the source and the protocol of each published figure.

  ## Recipes to start from

  Accuracy is in percent, on 1-shot tasks, which are 5-way unless a row says otherwise. The sinusoid's score is the 5-shot mean squared error, MAML's after 10 steps.

  {headlines}

  ## Each method's best run

  This is the meta-test accuracy, with the published figure in brackets. Where a method has several runs, meta-validation
  picked one. \* marks a start from another method's weights.
  The runs differ in network and length, so the table isn't a ranking of the methods. For that, see the
  [runs of equal length](../benchmarks/results/README.md#omniglot-5-way-1-shot-2000-meta-steps-each).

  {overview}

  The chart has every run but that of the learned optimiser, which is far below the others.

  ![Accuracy against time on each benchmark, beside the published figures](images/results.png)

  ## How much of a transductive gain is the protocol's

  A transductive method can use the fact that each class has equally many queries. These rows share the weights of
  `cifar_fs_best`, and show the accuracy on CIFAR-FS 5-way 1-shot when that [no longer holds](protocols.md).
  None of TIM's gain remains, and most of α-TIM's does.

  {queries}

  The ledger also has [texts, tables and signals](../benchmarks/results/README.md#texts-tables-and-signals) beside their
  baselines, and [reinforcement learning](../benchmarks/results/README.md#reinforcement-learning). Of the papers' own recipes for
  mini-ImageNet, only the LSTM's at 1 shot has been run. [Ours differ from them](learners.md#photographs).

  ## Repeat a row

  ```bash
  python benchmarks/reproduce.py omniglot_fast --machine "your processor"    # --help lists the rows
  ```

  This leaves the run folder where `init_from` looks for it, and records the score if the row has none yet. To tune a
  recipe without seeing the test tasks, add `--stage train`.

# Each has a row of this name, and one that ends in _imbalanced.
queries: {cifar_fs_simpleshot: SimpleShot, cifar_fs_tim: TIM, cifar_fs_alpha_tim: α-TIM}

headlines:
  omniglot_maml: Omniglot, MAML by the paper's recipe
  omniglot_fomaml: Omniglot, FOMAML by the paper's recipe
  omniglot_fast: Omniglot, MAML
  omniglot_tuned_fomaml: Omniglot, FOMAML
  omniglot_best: Omniglot, ANIL
  omniglot_support: Omniglot, ANIL without batch norm
  omniglot_in_context: Omniglot, in-context transformer
  omniglot_20way: Omniglot 20-way, MAML
  cifar_fs_fast: CIFAR-FS, MAML
  cifar_fs_lstm: CIFAR-FS, LSTM meta-learner
  cifar_fs_best: CIFAR-FS, logistic regression
  mini_1shot_lstm: mini-ImageNet, LSTM meta-learner by the paper's recipe
  mini_fast: mini-ImageNet, MAML
  mini_fomaml: mini-ImageNet, FOMAML
  mini_lstm: mini-ImageNet, LSTM meta-learner
  mini_best: mini-ImageNet, SimpleShot
  sinusoid_maml: Sinusoid, MAML by the paper's recipe
  sinusoid_in_context: Sinusoid, in-context transformer

ledger: |
  # The ledger of results

  <!-- Written by benchmarks/results_page.py. Edit benchmarks/rows.yaml. -->

  Each row comes from the files in this folder, and its command reproduces it. [Results](../../docs/results.md#the-protocol)
  states the protocol. † marks a transductive score, and the columns `batch` and `support` are the two modes of `query_norm`.

tables:
  - title: Omniglot, tuned experiments
    text: |
      Our own settings, on the papers' split, with one model each. All use [`unit_conv`](../../docs/learners.md), Muon, and
      mirror images as further training classes. Those of ANIL also train on shifted and warped images. Rows are 5-way
      1-shot unless they say otherwise, and there the best published figures are Meta-SGD's 99.53, and 99.47 from an
      ensemble of MAML++.
    rows:
      omniglot_fast:
        label: MAML, fast
        run: experiment=omniglot_fast
      omniglot_best:
        label: ANIL, trained on 64 ways
        run: experiment=omniglot_best
      omniglot_support:
        label: The same without batch norm
        run: experiment=omniglot_support
      omniglot_in_context:
        label: In-context transformer, without batch norm
        run: experiment=omniglot_in_context
      omniglot_tuned_fomaml:
        label: FOMAML
        run: experiment=omniglot_fomaml
        seeds: [0, 1, 2]
      omniglot_tuned_5shot:
        label: MAML, 5-way 5-shot, trained on one shot
        run: experiment=omniglot_fast shots=5shot train_k_shot=1 steps=10000
      omniglot_20way:
        label: MAML, 20-way 1-shot
        run: experiment=omniglot_20way
        seeds: [3]

  - title: Omniglot, the papers' settings
    text: |
      The split has the papers' sizes, but our own draw of characters. Nothing is published for the LSTM meta-learner
      here, so it has its mini-ImageNet settings, and is selected under `support`. A shortened row is cut to half an hour
      on one core, and the LSTM's to two hours.

      The 20-way settings start slowly and would take a day or more, so they have no rows. Their commands are
      `experiment=maml_omniglot_paper ways=20way`, and the same with `shots=5shot`.
    rows:
      omniglot_maml:
        label: MAML, 5-way 1-shot
        run: experiment=maml_omniglot_paper
      omniglot_fomaml:
        label: FOMAML, 5-way 1-shot
        run: experiment=fomaml_omniglot_paper
      omniglot_lstm:
        label: LSTM meta-learner, 5-way 1-shot
        run: experiment=lstm_omniglot_paper steps=54000
      omniglot_5shot_maml:
        label: MAML, 5-way 5-shot
        run: experiment=maml_omniglot_paper shots=5shot steps=4500
      omniglot_mlp_maml:
        label: MAML without convolutions, 5-way 1-shot
        run: experiment=maml_omniglot_mlp_paper steps=26000
      omniglot_maml_pp:
        label: MAML++, 5-way 1-shot
        run: experiment=maml_pp_omniglot_paper steps=2500

  - title: Omniglot 5-way 1-shot, 2,000 meta-steps each
    text: |
      Each method has its default recipe and the same network of 32 filters. The published figures come from larger
      networks and far longer training. The learned optimiser starts from random weights by design.
    rows:
      equal_maml:
        label: MAML
        run: dataset=omniglot algorithm=maml steps=2000
      equal_meta_sgd:
        label: Meta-SGD
        run: dataset=omniglot algorithm=meta_sgd steps=2000
      equal_maml_pp:
        label: MAML++
        run: dataset=omniglot algorithm=maml_pp steps=2000
      equal_anil:
        label: ANIL
        run: dataset=omniglot algorithm=anil steps=2000
      equal_imaml:
        label: Implicit MAML
        run: dataset=omniglot algorithm=imaml steps=2000
      equal_proto_maml:
        label: Proto-MAML
        run: dataset=omniglot algorithm=proto_maml steps=2000
      equal_learned_optimizer:
        label: Learned optimiser
        run: dataset=omniglot algorithm=learned_optimizer steps=2000
      equal_r2d2:
        label: R2-D2
        run: dataset=omniglot algorithm=r2d2 steps=2000
      equal_protonet:
        label: ProtoNet
        run: dataset=omniglot algorithm=protonet steps=2000
      equal_finetune:
        label: Fine-tuning
        run: dataset=omniglot algorithm=finetune steps=2000
      equal_nearest_neighbor:
        label: Nearest neighbour
        run: dataset=omniglot algorithm=nearest_neighbor steps=2000

  - title: Omniglot 20-way 1-shot, default recipes
    text: |
      What a command gives that names nothing but the data set, the ways and the method.
    rows:
      wide_maml:
        label: MAML
        run: dataset=omniglot ways=20way algorithm=maml
      wide_fomaml:
        label: FOMAML
        run: dataset=omniglot ways=20way algorithm=fomaml
      wide_lstm:
        label: LSTM meta-learner
        run: dataset=omniglot ways=20way algorithm=lstm
      wide_matching:
        label: Matching Networks
        run: dataset=omniglot ways=20way algorithm=matching
      wide_matching_fce:
        label: Matching Networks, FCE
        run: dataset=omniglot ways=20way algorithm=matching algorithm.full_context=true

  - title: Texts, tables and signals
    has_baselines: true
    text: |
      Default recipes, each beside its baseline on the same 1,000 tasks. Tasks are 5-way, except on the schools. The
      classifiers' baseline here is the nearest class mean with one fixed scaling. A run chooses its
      [baseline](../../docs/own-data.md#did-meta-learning-help)'s scaling on validation, so it may show a smaller difference.
      Times are with the features cached, except in the first run on mpnet. The rows of BANKING77 are **pretrained**, so
      they can't be set beside methods that were trained from scratch.

      | file | data |
      |---|---|
      | `banking77_N.csv` | All 13,083 sentences of BANKING77 (Casanueva et al., 2020), in the columns `text` and `category`. The column `split` has the Nth of ProtAugment's five splits of the intents (Dopierre et al., 2021), and a row is the mean over the five. The encoder is all-MiniLM-L6-v2, unless the row names another. |
      | `schools.csv` | The exam scores of 15,362 pupils in 139 London schools (Inner London Education Authority), with the 27 inputs that MALSAR distributes. The score is the mean squared error, and its interval is over the 28 test schools. |
      | `adiac.csv` | The 781 outlines of 37 kinds of diatom in the UCR archive (Dau et al., 2018), with both of its files pooled. Each row has a `label` and 176 numbered columns. |
    rows:
      banking_5shot_lstm:
        label: BANKING77 5-shot, LSTM meta-learner
        run: dataset=text 'dataset.path=data/banking77_${seed}.csv' algorithm=lstm k_shot=5
        seeds: [1, 2, 3, 4, 5]
      banking_mpnet:
        label: BANKING77 1-shot, ProtoNet on all-mpnet-base-v2
        run: dataset=text 'dataset.path=data/banking77_${seed}.csv' algorithm=protonet encoder=sentence-transformers/all-mpnet-base-v2
        seeds: [1, 2, 3, 4, 5]
      schools_maml:
        label: Schools 5-shot, MAML
        run: dataset=table dataset.path=data/schools.csv dataset.target=score dataset.group=school k_shot=5
      adiac_maml:
        label: Adiac 1-shot, MAML
        run: dataset=table dataset.path=data/adiac.csv
      adiac_protonet:
        label: Adiac 1-shot, ProtoNet
        run: dataset=table dataset.path=data/adiac.csv algorithm=protonet

  - title: Sinusoid
    after_steps: [1, 5, 10]
    text: |
      Mean squared error on 5 points, after training on 10.
    rows:
      sinusoid_maml:
        label: MAML
        run: experiment=maml_sinusoid_paper
        seeds: [0, 1, 2]
      sinusoid_finetune:
        label: Pretrained
        run: experiment=finetune_sinusoid_paper
        seeds: [0, 1, 2]
      sinusoid_oracle:
        label: Oracle
        run: experiment=oracle_sinusoid_paper
        seeds: [0, 1, 2]
      sinusoid_learned_optimizer:
        label: Learned optimiser, from random weights
        run: dataset=sinusoid algorithm=learned_optimizer
      sinusoid_sgd:
        label: Tuned SGD, from the same weights
        run: dataset=sinusoid algorithm=finetune steps=0

  - title: Sinusoid, without gradient steps
    after_steps: [0]
    text: |
      Mean squared error on 5 points, after training on 5. The points have no noise, so the best possible error is zero.
    rows:
      sinusoid_in_context:
        label: In-context transformer
        run: dataset=sinusoid algorithm=in_context

  - title: CIFAR-FS 5-way, our own experiments
    text: |
      All use Muon, flips, crops and changes of colour, with one model each. MAML has `photo_conv`, and the others `unit_conv`.
      `cifar_fs_best` has five
      layers and turned classes, where the published figures of logistic regression are for four layers. R2-D2, on a
      far wider network, has published figures of 65.3 and 79.4.
    rows:
      cifar_fs_fast:
        label: MAML, 1-shot
        run: experiment=cifar_fs_fast
      cifar_fs_fast_5shot:
        label: The same weights, 5-shot
        run: experiment=cifar_fs_fast shots=5shot init_from=outputs/reproduce/cifar_fs_fast-0 steps=0 val_tasks=50
      cifar_fs_best:
        label: Logistic regression, 1-shot
        run: experiment=cifar_fs_best
      cifar_fs_best_5shot:
        label: The same weights, 5-shot
        run: experiment=cifar_fs_best shots=5shot init_from=outputs/reproduce/cifar_fs_best-0 steps=0 val_tasks=50
      cifar_fs_lstm:
        label: LSTM meta-learner, 1-shot
        run: experiment=cifar_fs_lstm
      cifar_fs_lstm_5shot:
        label: Its learner, trained further on 5 shots with new gates
        run: experiment=cifar_fs_lstm shots=5shot init_from=outputs/reproduce/cifar_fs_lstm-0 steps=1000 meta_lr=1e-3

  - title: CIFAR-FS 5-way 1-shot, balanced and imbalanced queries
    text: |
      Every row has the weights of `cifar_fs_best`, and its method's default values. Imbalanced queries are drawn from
      Dirichlet(2).
    rows:
      cifar_fs_simpleshot:
        label: SimpleShot, balanced queries
        run: experiment=cifar_fs_best algorithm=simpleshot init_from=outputs/reproduce/cifar_fs_best-0 steps=0 val_tasks=50
      cifar_fs_tim:
        label: TIM, balanced queries
        run: experiment=cifar_fs_best algorithm=tim init_from=outputs/reproduce/cifar_fs_best-0 steps=0 val_tasks=50
      cifar_fs_alpha_tim:
        label: α-TIM, balanced queries
        run: experiment=cifar_fs_best algorithm=tim algorithm.alpha=2 init_from=outputs/reproduce/cifar_fs_best-0 steps=0 val_tasks=50
      cifar_fs_simpleshot_imbalanced:
        label: SimpleShot, imbalanced queries
        run: experiment=cifar_fs_best algorithm=simpleshot protocol=imbalanced_queries init_from=outputs/reproduce/cifar_fs_best-0 steps=0 val_tasks=50
      cifar_fs_tim_imbalanced:
        label: TIM, imbalanced queries
        run: experiment=cifar_fs_best algorithm=tim protocol=imbalanced_queries init_from=outputs/reproduce/cifar_fs_best-0 steps=0 val_tasks=50
      cifar_fs_alpha_tim_imbalanced:
        label: α-TIM, imbalanced queries
        run: experiment=cifar_fs_best algorithm=tim algorithm.alpha=2 protocol=imbalanced_queries init_from=outputs/reproduce/cifar_fs_best-0 steps=0 val_tasks=50

  - title: CIFAR-FS 5-way, the papers' settings
    text: |
      MAML and the LSTM have their mini-ImageNet settings, shortened for one core.
    rows:
      cifar_1shot_maml:
        label: MAML, 1-shot
        run: experiment=maml_cifar_fs_paper steps=9000
      cifar_1shot_lstm:
        label: LSTM meta-learner, 1-shot
        run: experiment=lstm_cifar_fs_paper steps=2500
      cifar_5shot_maml:
        label: MAML, 5-shot
        run: experiment=maml_cifar_fs_paper shots=5shot steps=2000
      cifar_5shot_lstm:
        label: LSTM meta-learner, 5-shot
        run: experiment=lstm_cifar_fs_paper shots=5shot steps=3000

  - title: mini-ImageNet 5-way, our own experiments
    text: |
      One model each, from scratch, on the standard classes. They use [`photo_conv`](../../docs/learners.md#photographs), whose
      page says how it and its training differ from the papers'. The LSTM has its gates alone, one inner step and second
      derivatives. Training is the same for any number of test shots, so a 5-shot row reuses the 1-shot row's weights.
      Tian et al. (2020) have 55.25 and 71.56 from logistic regression on four layers. SimpleShot's network here has about
      ten times as many weights as theirs, and reads 11 views of each test image. It is the second recipe of this
      experiment to be meta-tested, and was chosen on meta-validation.
    rows:
      mini_fast:
        label: MAML, 1-shot
        run: experiment=mini_imagenet_fast
        seeds: [0, 1, 2]
      mini_fast_5shot:
        label: The weights of its first seed, 5-shot
        run: experiment=mini_imagenet_fast shots=5shot init_from=outputs/reproduce/mini_fast-0 steps=0 val_tasks=50
      mini_fomaml:
        label: FOMAML, 1-shot
        run: experiment=mini_imagenet_fomaml
      mini_fomaml_5shot:
        label: The same weights, 5-shot
        run: experiment=mini_imagenet_fomaml shots=5shot init_from=outputs/reproduce/mini_fomaml-0 steps=0 val_tasks=50
      mini_lstm:
        label: LSTM meta-learner, 1-shot
        run: experiment=mini_imagenet_lstm
      mini_lstm_5shot:
        label: The same weights, 5-shot
        run: experiment=mini_imagenet_lstm shots=5shot init_from=outputs/reproduce/mini_lstm-0 steps=0 val_tasks=50
      mini_best:
        label: SimpleShot, 1-shot
        run: experiment=mini_imagenet_best
      mini_best_5shot:
        label: The same weights, 5-shot
        run: experiment=mini_imagenet_best shots=5shot init_from=outputs/reproduce/mini_best-0 steps=0 val_tasks=50

  - title: CIFAR-FS 5-way 1-shot, default recipes
    text: |
      What a command gives that names only the data set and the method, which is [`photo_conv`](../../docs/learners.md#photographs)
      and its recipe. A test has 600 tasks unless the command says otherwise. The published figures come from other networks.
    rows:
      cifar_maml_pp:
        label: MAML++
        run: dataset=cifar_fs algorithm=maml_pp
      cifar_boil:
        label: BOIL
        run: dataset=cifar_fs algorithm=boil
      cifar_imaml:
        label: Implicit MAML
        run: dataset=cifar_fs algorithm=imaml
      cifar_reptile:
        label: Reptile
        run: dataset=cifar_fs algorithm=reptile
      cifar_protonet:
        label: ProtoNet
        run: dataset=cifar_fs algorithm=protonet test_tasks=2000

  - title: mini-ImageNet 5-way, the LSTM paper's baselines
    text: |
      These have their default recipes, with `photo_conv`. The published figures come from that paper's network.
      Fine-tuning and nearest neighbour train the same weights. With one shot, the first step from a head of zeros is the
      nearest neighbour, so their scores nearly agree.
    rows:
      mini_nearest_neighbor:
        label: Nearest neighbour, 1-shot
        run: dataset=mini_imagenet algorithm=nearest_neighbor test_tasks=2000
      mini_nearest_neighbor_5shot:
        label: The same weights, 5-shot
        run: dataset=mini_imagenet algorithm=nearest_neighbor shots=5shot init_from=outputs/reproduce/mini_nearest_neighbor-0 steps=0 val_tasks=50 test_tasks=2000
      mini_matching:
        label: Matching Networks, 1-shot
        run: dataset=mini_imagenet algorithm=matching test_tasks=2000
      mini_matching_5shot:
        label: The same weights, 5-shot
        run: dataset=mini_imagenet algorithm=matching shots=5shot init_from=outputs/reproduce/mini_matching-0 steps=0 val_tasks=50 test_tasks=2000
      mini_finetune:
        label: Fine-tuning, 1-shot
        run: dataset=mini_imagenet algorithm=finetune test_tasks=2000
      mini_finetune_5shot:
        label: The same weights, 5-shot
        run: dataset=mini_imagenet algorithm=finetune shots=5shot init_from=outputs/reproduce/mini_finetune-0 steps=0 val_tasks=50 test_tasks=2000

  - title: mini-ImageNet 5-way, the papers' settings
    text: |
      Only the cheapest has been run, the LSTM's at 1 shot. Its paper's figure compares with the column `support`, which is
      half a point lower, and the two intervals overlap. Its authors' code divides each inner gradient by the batch size
      once more, which ours doesn't, so our first inner steps are larger. The first 30,000 meta-steps had one thread, so the
      time overstates that on two.
    rows:
      mini_1shot_maml:
        label: MAML, 1-shot
        run: experiment=maml_mini_imagenet_paper
      mini_1shot_fomaml:
        label: FOMAML, 1-shot
        run: experiment=fomaml_mini_imagenet_paper
      mini_1shot_lstm:
        label: LSTM meta-learner, 1-shot
        run: experiment=lstm_mini_imagenet_paper val_every=7500
      mini_5shot_maml:
        label: MAML, 5-shot
        run: experiment=maml_mini_imagenet_paper shots=5shot
      mini_5shot_fomaml:
        label: FOMAML, 5-shot
        run: experiment=fomaml_mini_imagenet_paper shots=5shot
      mini_5shot_lstm:
        label: LSTM meta-learner, 5-shot
        run: experiment=lstm_mini_imagenet_paper shots=5shot

  - title: Reinforcement learning
    after_steps: [0, 1, 2, 3]
    text: |
      Undiscounted return, on 200 test tasks for navigation and 20 for the bodies. These are our own short recipes. The
      paper's cheetah ran in another simulator. In the velocity tasks the intervals are wide because the goals differ, and
      all rows meet the same goals. There the short runs mostly learn to run at all, and gain little from the first step.
    rows:
      navigation_fomaml:
        label: Navigation, FOMAML
        run: dataset=navigation algorithm=fomaml
      navigation_finetune:
        label: Navigation, pretrained
        run: dataset=navigation algorithm=finetune
      navigation_random:
        label: Navigation, random
        run: dataset=navigation algorithm=random
      navigation_oracle:
        label: Navigation, oracle
        run: dataset=navigation algorithm=oracle
      cheetah_dir_maml:
        label: Cheetah direction, MAML
        run: dataset=cheetah_dir
      cheetah_vel_maml:
        label: Cheetah velocity, MAML
        run: dataset=cheetah_vel steps=30
      cheetah_vel_random:
        label: Cheetah velocity, random
        run: dataset=cheetah_vel algorithm=random
      ant_dir_maml:
        label: Ant direction, MAML
        run: dataset=ant_dir
      ant_dir_random:
        label: Ant direction, random
        run: dataset=ant_dir algorithm=random
      ant_vel_maml:
        label: Ant velocity, MAML
        run: dataset=ant_vel steps=30
      ant_vel_random:
        label: Ant velocity, random
        run: dataset=ant_vel algorithm=random
