kind: gpu
processes: 1
