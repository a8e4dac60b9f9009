"""Other libraries that train on Troupe's workloads. Every module here is one.

A peer defines NAME, ENVIRONMENT (the path of its conda file) and `unsupported(config)`, which gives
the reason why it cannot match a resolved config, or None. Its environment's Python runs it with the
arguments CONFIG RESULT, and it writes `train_seconds` and `mean_return` to RESULT as JSON. The
driver imports it too, so it imports its library only inside functions.
"""
