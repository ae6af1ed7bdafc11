kind: auto
processes: null  # one for each GPU, or two on a CPU
