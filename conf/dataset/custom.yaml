# Your own TaskSource. Add its arguments as +dataset.NAME=VALUE.
_target_: ???
