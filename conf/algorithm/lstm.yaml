_target_: meta_exp.algorithms.LSTMMetaLearner
inner_steps: 5
test_inner_steps: null  # as many as in training
layers: 2  # 1 is the gates alone
hidden_size: null  # 20 in the two-layer form
second_order: false
preprocess: true
learn_start: true
bias_init: true
forget_gate: true
zero_head: false
