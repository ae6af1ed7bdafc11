_target_: meta_exp.algorithms.Oracle
