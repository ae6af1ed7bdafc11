kind: mps
processes: 1
