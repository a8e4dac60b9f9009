"""Other libraries that train on Troupe's workloads. Every module here is one.

A peer defines NAME, ENVIRONMENT (the path of its conda file) and `unsupported(config)`, which gives
the reason why it cannot match a resolved config, or None. Its environment's Python runs it, and it
calls tools.bench.peer.serve. The driver imports it too, so it imports its library only inside
functions. One whose library needs more than the conda file defines `install(python)` too.
"""
