# Any nn.Module. Add its arguments as +learner.NAME=VALUE.
_target_: ???
