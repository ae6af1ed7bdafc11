# For the ants. More noise throws them into the air, and with ReLU's features, which are all positive, the inner step
# mostly shifts every action alike: the ant leans, and doesn't walk.
defaults:
  - policy
  - _self_

initial_std: 0.15
activation: tanh
