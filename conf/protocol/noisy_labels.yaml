_target_: meta_exp.data.protocols.NoisyLabels
rate: 0.2  # the probability that a support example has the label of another class
