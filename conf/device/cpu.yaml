kind: cpu
processes: 1
