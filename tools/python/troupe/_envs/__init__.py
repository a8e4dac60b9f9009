"""The worker that steps Python environments for rollout/python/."""

import warnings

import gymnasium

# Box2D's environments import pygame, which says this in every worker.
warnings.filterwarnings("ignore", "Your system is avx2 capable")

if gymnasium.__version__.startswith("0."):
    raise ImportError(f"Gymnasium is at {gymnasium.__version__}; upgrade it to 1.0 or later")
