# This file is optional. Each section holds the values for one data set, or for several that commas separate.

# The inner rate is that of MAML's recipe, which is far lower on sinusoids than on images.
sinusoid:
  algorithm: {inner_lr: 0.001}
