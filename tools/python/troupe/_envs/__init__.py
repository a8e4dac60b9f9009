"""The worker that steps Python environments for rollout/python/. It needs Gymnasium."""
