"""The worker that steps Python environments for rollout/python/."""

import gymnasium

if gymnasium.__version__.startswith("0."):
    raise ImportError(f"Gymnasium is at {gymnasium.__version__}; upgrade it to 1.0 or later")
