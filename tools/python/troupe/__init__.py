"""Supplies a Troupe job with its environment, or with the prompts and rewards of a language model.

A launcher is a script that calls `launch`. Name it after the flags of `dispatch_job`.
"""

from troupe import rewards
from troupe._config import Config
from troupe._launcher import launch
from troupe._readers import Source

__all__ = ["Config", "Source", "launch", "rewards"]
