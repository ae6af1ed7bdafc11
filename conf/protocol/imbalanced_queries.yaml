_target_: meta_exp.data.protocols.ImbalancedQueries
alpha: 2.0  # The lower it is, the more unequally the classes share a task's n_way * n_query queries.
