# Your own Protocol. Add its arguments as +protocol.NAME=VALUE.
_target_: ???
