# The rows of docs/results.md. reproduce.py runs them, and results_page.py writes the page.
introduction: |
  # Results

  <!-- Written by benchmarks/results_page.py. Edit benchmarks/rows.yaml. -->

  How well does each method do when it is trained on a CPU, on nothing but a benchmark's training classes? This is the
  meta-test accuracy in percent, under `query_norm=batch`, with the published figure in brackets. Where a method has
  several runs below, meta-validation picked one. A figure with an asterisk isn't from scratch: its run started from
  weights that another method had trained on those classes. The runs differ in network and length, even within a row, so
  the table isn't a ranking of the methods. For that, see the
  [runs of equal length](#omniglot-5-way-1-shot-2000-meta-steps-each).

after_overview: |
  The chart shows every run against its time, except that of the learned optimiser, which is far below the others.

  ![Accuracy against time on each benchmark, beside the published figures](images/results.png)

  ## How to read the tables

  Each score is that of the checkpoint that was best on meta-validation, and hyperparameters were chosen on
  meta-validation alone. A row says so if it was meta-tested again after its code or its hyperparameters changed.
  `±` is the 95% interval over 2,000 tasks, unless a table says otherwise. With several seeds, the score and the interval
  are their means, and SD is the spread of their scores. Accuracy is given under both
  [`query_norm`](config.md#episodes) modes. The sources and protocols of the published figures are in
  [`published.yaml`](../meta_exp/report/published.yaml).

  Time runs from launch to result, with compiling and evaluation. On one thread it is processor time. A second
  thread is far from halving it: `experiment=omniglot_20way stage=train` took 14 minutes on two (AMD EPYC, Zen 4). A row with
  `init_from` starts from another row's weights, and its time includes that row's. Each row's command reproduces it.
  Another kind of processor rounds differently, so there expect the score to move as it does with another seed. The
  following command runs a row, renews this page, and leaves the run folder where `init_from` looks for it:

  ```bash
  python benchmarks/reproduce.py omniglot_fast --machine "your processor"    # --help lists the rows
  ```

tables:
  - title: Omniglot, tuned experiments
    text: |
      Our own settings, on the papers' split, with one model each. All use [`unit_conv`](learners.md), Muon, and mirror
      images as further training classes. Those of ANIL, of the LSTM and of 20 ways also train on shifted and warped
      images. Rows are 5-way 1-shot unless they say otherwise, and there the best published figures are Meta-SGD's 99.53,
      and 99.47 from an ensemble of MAML++.

      The last two rows aren't MAML from scratch. From a head of zeros, the first inner step moves only the head, so they
      start out as the ANIL that trained their weights. The two 5-shot rows that are from scratch use the small networks
      of the 1-shot rows, and were trained on one shot.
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
      omniglot_tuned_lstm:
        label: LSTM meta-learner
        run: experiment=omniglot_lstm
        seeds: [0, 1, 2]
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
        seeds: [0, 1, 2]
      omniglot_20way_5shot:
        label: MAML, 20-way 5-shot, with the first seed of the row above
        run: experiment=omniglot_20way shots=5shot init_from=outputs/reproduce/omniglot_20way-0 steps=0
      omniglot_20way_best:
        label: ANIL, trained on 128 ways, 20-way 1-shot
        run: experiment=omniglot_20way_best
      omniglot_warm_20way_5shot:
        label: MAML from that ANIL's weights, 20-way 5-shot
        run: >-
          experiment=omniglot_20way shots=5shot learner.widths=[32,48,96,128,128,128]
          init_from=outputs/reproduce/omniglot_20way_best-0 steps=300 meta_lr=1e-3
      omniglot_warm_5shot:
        label: MAML from the same weights, 5-way 5-shot
        run: >-
          experiment=omniglot_fast shots=5shot learner.widths=[32,48,96,128,128,128]
          init_from=outputs/reproduce/omniglot_20way_best-0 steps=500 meta_lr=1e-3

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
      omniglot_reptile:
        label: Reptile, 5-way 1-shot
        run: experiment=reptile_omniglot_paper steps=24000
      omniglot_maml_pp:
        label: MAML++, 5-way 1-shot
        run: experiment=maml_pp_omniglot_paper steps=2500

  - title: Omniglot 5-way 1-shot, 2,000 meta-steps each
    text: |
      Every method with its default recipe and the same network of 32 filters. The published figures come from larger
      networks and far longer training. The learned optimiser starts from random weights by design.
    rows:
      equal_maml:
        label: MAML
        run: dataset=omniglot algorithm=maml steps=2000
      equal_fomaml:
        label: FOMAML
        run: dataset=omniglot algorithm=fomaml steps=2000
      equal_lstm:
        label: LSTM meta-learner
        run: dataset=omniglot algorithm=lstm steps=2000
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
      equal_reptile:
        label: Reptile
        run: dataset=omniglot algorithm=reptile steps=2000
      equal_learned_optimizer:
        label: Learned optimiser
        run: dataset=omniglot algorithm=learned_optimizer steps=2000
      equal_r2d2:
        label: R2-D2
        run: dataset=omniglot algorithm=r2d2 steps=2000
      equal_protonet:
        label: ProtoNet
        run: dataset=omniglot algorithm=protonet steps=2000
      equal_matching:
        label: Matching Networks
        run: dataset=omniglot algorithm=matching steps=2000
      equal_matching_fce:
        label: Matching Networks, FCE
        run: dataset=omniglot algorithm=matching algorithm.full_context=true steps=2000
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

  - title: Texts, tables, signals and pretrained encoders
    has_baselines: true
    text: |
      Default recipes, each beside its [baseline](own-data.md#did-meta-learning-help) on the same 1,000 tasks (600 on
      CIFAR-FS). Tasks are 5-way, except on the schools. Times are with the features cached, except that the
      1-shot row of CIFAR-FS and the first run on mpnet include the encoding. The rows of BANKING77 and
      CIFAR-FS are **pretrained**, so they can't be set beside methods that were trained from scratch.

      | file | data |
      |---|---|
      | `banking77_N.csv` | All 13,083 sentences of BANKING77 (Casanueva et al., 2020), in the columns `text` and `category`. The column `split` has the Nth of ProtAugment's five splits of the intents (Dopierre et al., 2021), and a row is the mean over the five. The encoder is all-MiniLM-L6-v2, unless the row names another. |
      | `schools.csv` | The exam scores of 15,362 pupils in 139 London schools (Inner London Education Authority), with the 27 inputs that MALSAR distributes. The score is the mean squared error, and its interval is over the 28 test schools. |
      | `adiac.csv` | The 781 outlines of 37 kinds of diatom in the UCR archive (Dau et al., 2018), with both of its files pooled. Each row has a `label` and 176 numbered columns. |
      | `cifar_fs_30/` | A subset of CIFAR-FS, in its usual splits: each class's first 30 images of CIFAR-100's test set, by file name. P>M>F reports 81.1 and 92.5 with a pretrained DINO ViT-S, on all images. |
    rows:
      banking_1shot_maml:
        label: BANKING77 1-shot, MAML
        run: dataset=text 'dataset.path=data/banking77_${seed}.csv' algorithm=maml k_shot=1
        seeds: [1, 2, 3, 4, 5]
      banking_1shot_lstm:
        label: BANKING77 1-shot, LSTM meta-learner
        run: dataset=text 'dataset.path=data/banking77_${seed}.csv' algorithm=lstm k_shot=1
        seeds: [1, 2, 3, 4, 5]
      banking_1shot_protonet:
        label: BANKING77 1-shot, ProtoNet
        run: dataset=text 'dataset.path=data/banking77_${seed}.csv' algorithm=protonet k_shot=1
        seeds: [1, 2, 3, 4, 5]
      banking_5shot_maml:
        label: BANKING77 5-shot, MAML
        run: dataset=text 'dataset.path=data/banking77_${seed}.csv' algorithm=maml k_shot=5
        seeds: [1, 2, 3, 4, 5]
      banking_5shot_lstm:
        label: BANKING77 5-shot, LSTM meta-learner
        run: dataset=text 'dataset.path=data/banking77_${seed}.csv' algorithm=lstm k_shot=5
        seeds: [1, 2, 3, 4, 5]
      banking_5shot_protonet:
        label: BANKING77 5-shot, ProtoNet
        run: dataset=text 'dataset.path=data/banking77_${seed}.csv' algorithm=protonet k_shot=5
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
      dino_1shot:
        label: CIFAR-FS 1-shot, MAML on DINOv2-S
        run: dataset=folder dataset.path=data/cifar_fs_30 encoder=facebook/dinov2-small k_shot=1 n_query=15 test_tasks=600
      dino_5shot:
        label: CIFAR-FS 5-shot, MAML on DINOv2-S
        run: dataset=folder dataset.path=data/cifar_fs_30 encoder=facebook/dinov2-small k_shot=5 n_query=15 test_tasks=600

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
      sinusoid_default:
        label: MAML, default recipe
        run: dataset=sinusoid
      sinusoid_learned_optimizer:
        label: Learned optimiser, from random weights
        run: dataset=sinusoid algorithm=learned_optimizer
      sinusoid_sgd:
        label: Tuned SGD, from the same weights
        run: dataset=sinusoid algorithm=finetune steps=0

  - title: CIFAR-FS 5-way, our own experiments
    text: |
      All use `unit_conv`, Muon, flips, crops and changes of colour, with one model each. The nearest neighbour rows train
      an ordinary classifier of the 64 training classes, on a larger network than that of `cifar_fs_fast`.
      R2-D2, on a still wider network, has published figures of 65.3 and 79.4, which none of these rows reaches.
      The two rows that follow the one on turned classes started from a second run of it, on their own processor.
    rows:
      cifar_fs_fast:
        label: MAML, 1-shot
        run: experiment=cifar_fs_fast
        seeds: [0, 1, 2]
      cifar_fs_fast_5shot:
        label: The weights of its first seed, 5-shot
        run: experiment=cifar_fs_fast shots=5shot init_from=outputs/reproduce/cifar_fs_fast-0 steps=0
      cifar_fs_best:
        label: Nearest neighbour, 1-shot
        run: experiment=cifar_fs_best
      cifar_fs_warm_maml:
        label: MAML from the nearest neighbour's weights, 1-shot
        run: >-
          experiment=cifar_fs_fast learner.widths=[48,96,192,256,256] init_from=outputs/reproduce/cifar_fs_best-0
          steps=500 meta_lr=1e-3
      cifar_fs_turned:
        label: Nearest neighbour, trained further on turned classes, 1-shot
        run: >-
          experiment=cifar_fs_best dataset.augment.turn_classes=true init_from=outputs/reproduce/cifar_fs_best-0
          steps=2400 val_every=2400
      cifar_fs_turned_maml:
        label: MAML from the weights trained on turned classes, 1-shot
        run: >-
          experiment=cifar_fs_fast learner.widths=[48,96,192,256,256] init_from=outputs/reproduce/cifar_fs_turned-0
          steps=500 meta_lr=1e-3
      cifar_fs_best_5shot:
        label: ProtoNet on that MAML's weights, 5-shot
        run: experiment=cifar_fs_best algorithm=protonet shots=5shot init_from=outputs/reproduce/cifar_fs_turned_maml-0 steps=0
      cifar_fs_lstm:
        label: LSTM meta-learner, 1-shot
        run: experiment=cifar_fs_lstm
      cifar_fs_lstm_5shot:
        label: Its learner, trained further on 5 shots with new gates
        run: experiment=cifar_fs_lstm shots=5shot init_from=outputs/reproduce/cifar_fs_lstm-0 steps=1000 meta_lr=1e-3

  - title: CIFAR-FS 5-way, the papers' settings and default recipes
    text: |
      MAML and the LSTM have their mini-ImageNet settings, shortened for one core. The others have our quick defaults,
      so ProtoNet's rows don't reproduce the training behind its published figures.
    rows:
      cifar_1shot_maml:
        label: MAML, 1-shot
        run: experiment=maml_cifar_fs_paper steps=9000
      cifar_1shot_lstm:
        label: LSTM meta-learner, 1-shot
        run: experiment=lstm_cifar_fs_paper steps=2500
      cifar_1shot_finetune:
        label: Fine-tuning, 1-shot
        run: dataset=cifar_fs algorithm=finetune test_tasks=2000
      cifar_1shot_nearest_neighbor:
        label: Nearest neighbour, 1-shot
        run: dataset=cifar_fs algorithm=nearest_neighbor test_tasks=2000
      cifar_1shot_matching:
        label: Matching Networks, 1-shot
        run: dataset=cifar_fs algorithm=matching test_tasks=2000
      cifar_1shot_matching_fce:
        label: Matching Networks, FCE, 1-shot
        run: dataset=cifar_fs algorithm=matching algorithm.full_context=true test_tasks=2000
      cifar_1shot_protonet:
        label: ProtoNet, 1-shot
        run: dataset=cifar_fs algorithm=protonet test_tasks=2000
      cifar_5shot_maml:
        label: MAML, 5-shot
        run: experiment=maml_cifar_fs_paper shots=5shot steps=2000
      cifar_5shot_lstm:
        label: LSTM meta-learner, 5-shot
        run: experiment=lstm_cifar_fs_paper shots=5shot steps=3000
      cifar_5shot_finetune:
        label: Fine-tuning, 5-shot
        run: dataset=cifar_fs algorithm=finetune shots=5shot test_tasks=2000
      cifar_5shot_nearest_neighbor:
        label: Nearest neighbour, 5-shot
        run: dataset=cifar_fs algorithm=nearest_neighbor shots=5shot test_tasks=2000
      cifar_5shot_matching:
        label: Matching Networks, 5-shot
        run: dataset=cifar_fs algorithm=matching shots=5shot test_tasks=2000
      cifar_5shot_matching_fce:
        label: Matching Networks, FCE, 5-shot
        run: dataset=cifar_fs algorithm=matching algorithm.full_context=true shots=5shot test_tasks=2000
      cifar_5shot_protonet:
        label: ProtoNet, 5-shot
        run: dataset=cifar_fs algorithm=protonet shots=5shot test_tasks=2000

  - title: mini-ImageNet 5-way
    text: |
      None of these was run, for want of the images.
    rows:
      mini_1shot_maml:
        label: MAML, 1-shot
        run: experiment=maml_mini_imagenet_paper
      mini_1shot_fomaml:
        label: FOMAML, 1-shot
        run: experiment=fomaml_mini_imagenet_paper
      mini_1shot_lstm:
        label: LSTM meta-learner, 1-shot
        run: experiment=lstm_mini_imagenet_paper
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
      paper's cheetah ran in another simulator. On navigation, a pretrained policy with a well-tuned inner rate is a
      strong baseline: MAML, which is trained for one step, leads it after one and trails it after three. In the velocity
      tasks the intervals are wide because the goals differ, and all rows meet the same goals. There the short runs
      mostly learn to run at all, and gain little from the first step.
    rows:
      navigation_maml:
        label: Navigation, MAML
        run: dataset=navigation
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
