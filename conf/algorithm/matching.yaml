_target_: meta_exp.algorithms.MatchingNetwork
full_context: false
context_steps: null  # 3 with full context
