"""Compiles the traced graph of one task for a CPU, in seconds.

`lowering` turns the graph into `expressions`, `schedule` fuses them into loops, `source` writes those as C++, and
`program` runs them. Any operation that isn't known here is left to torch.
"""
