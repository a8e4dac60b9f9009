"""What an environment observes and takes, for the policy and for whoever deploys it."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium

from troupe._envs.spaces import Actions, Observations
from troupe._errors import InputError

Term = dict[str, Any]

_GROUPS = {"policy", "critic"}


def layers(env: Any) -> Iterator[Any]:
    """Its wrappers from the outermost, and then the environment itself."""
    yield env
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield (env := env.env)


def lookup(env: Any, name: str) -> Any:
    """The attribute of the outermost layer that has it, or None."""
    return next((getattr(layer, name) for layer in layers(env) if hasattr(layer, name)), None)


def _space(env: Any, name: str) -> Any:
    if (space := lookup(env, name)) is None:
        raise InputError(f"it has no {name}; set one in its __init__")
    return space


class Interface:
    def __init__(self, env: Any, batched: bool) -> None:
        self._env = env
        prefix = "single_" if batched else ""
        space = _space(env, f"{prefix}observation_space")
        keys = set(space.keys()) if isinstance(space, gymnasium.spaces.Dict) else set()
        like_isaac = batched and not isinstance(env, gymnasium.vector.VectorEnv)
        grouped = "policy" in keys and (like_isaac or keys <= _GROUPS)
        self.unused_groups = sorted(keys - _GROUPS) if grouped else []
        stacked = isinstance(env, gymnasium.wrappers.FrameStackObservation)

        def group(name: str) -> Observations:
            return Observations(space[name], (name,), stacked)

        self.policy = group("policy") if grouped else Observations(space, (), stacked)
        self.critic = group("critic") if grouped and "critic" in keys else None
        self.final = self.critic or self.policy  # The group that is kept of an episode's end.
        self.actions = Actions(_space(env, f"{prefix}action_space"))

    def describe(self) -> dict[str, Any]:
        """A wire.Spaces, in protobuf's JSON."""
        observed = self.policy.terms()
        taken = self.actions.terms()
        if manager := lookup(self._env, "observation_manager"):
            names, shapes = manager.active_terms, manager.group_obs_term_dim
            observed = _divided(observed, names.get("policy", []), shapes.get("policy", []))
        if manager := lookup(self._env, "action_manager"):
            shapes = [[size] for size in manager.action_term_dim]
            taken = _divided(taken, manager.active_terms, shapes)
        metadata = lookup(self._env, "metadata") or {}
        _name_elements(observed, metadata.get("observation_names"))
        _name_elements(taken, metadata.get("action_names"))
        periods = [lookup(self._env, name) for name in ("step_dt", "dt")]
        period = next((float(each) for each in periods if isinstance(each, numbers.Real)), 0.0)
        found = {
            "observation_size": self.policy.width,
            "critic_observation_size": self.critic.width if self.critic else 0,
            **self.actions.describe(),
            "observation_terms": observed,
            "action_terms": taken,
            "control_period_seconds": period if 0 < period < math.inf else 0,
        }
        if self.critic and self.critic.pixels:
            found["critic_observation_terms"] = self.critic.terms()
        return found


def _divided(
    terms: list[Term], names: Sequence[str], shapes: Sequence[Sequence[int]]
) -> list[Term]:
    """A manager's terms, if they make up the one vector that `terms` has."""
    if (
        len(terms) > 1
        or "choices" in terms[0]
        or terms[0]["shape"] != [sum(map(math.prod, shapes))]
    ):
        return terms
    pairs = zip(names, shapes, strict=True)
    kept = {"rounded": True} if "rounded" in terms[0] else {}
    return [{"name": name, "shape": list(map(int, shape)), **kept} for name, shape in pairs]


def _name_elements(terms: list[Term], names: Sequence[str] | Mapping[str, Any] | None) -> None:
    """Names that a wrapper has outdated no longer fit, and are left out."""
    by_term = names if isinstance(names, Mapping) else {terms[0]["name"]: names}
    for term in terms:
        own = by_term.get(term["name"])
        if own is not None and len(own) == math.prod(term["shape"]):
            term["element_names"] = list(map(str, own))
