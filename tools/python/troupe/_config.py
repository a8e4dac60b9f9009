"""The job's config, as launchers and rewards see it."""

import json
import tomllib
from collections.abc import Mapping
from typing import Any


class Config:
    """A table of the config, with a key an attribute: `config.data.path`. An unset key is None.

    `config.custom` is the dict that `python.custom` holds.
    """

    def __init__(self, keys: Mapping[str, Any]) -> None:
        vars(self).update(keys)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the config has no `{name}` here, only {', '.join(vars(self))}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"the config is read-only; set `{name}` in its file or with --set")

    def __repr__(self) -> str:
        return f"Config({vars(self)})"


def _table(values: Mapping[str, Any], unset: Mapping[str, Any]) -> Config:
    keys = {**unset, **values}
    for name, inner in unset.items():
        if inner is not None:
            keys[name] = _table(values.get(name, {}), inner)
    return Config(keys)


def parse_config(toml: str, unset: Mapping[str, Any]) -> Config:
    """`unset` has the shape of the config, with None for each key that may be absent."""
    values = tomllib.loads(toml)
    custom = json.loads(values.get("python", {}).get("custom") or "{}")
    return _table({**values, "custom": custom}, unset)
