# Any Lightning logger. Add its arguments as +logger.NAME=VALUE.
_target_: ???
