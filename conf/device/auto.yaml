kind: auto
processes: 1
