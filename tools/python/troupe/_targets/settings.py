"""Typed values of a profile: what every target takes, and how each target's own are read."""

import dataclasses
import math
import os
import re
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NewType, TypeVar

from troupe._errors import InputError, shorten

Seconds = NewType("Seconds", int)  # Written as 90, "45m" or "1h30m".
Bytes = NewType("Bytes", int)  # Written as "60Gi" or "500MB".
FilePath = NewType("FilePath", str)  # On this host, and from the folder of the file that sets it.

_Options = TypeVar("_Options")

_MAX_NUMBER = 2**53
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class SettingError(InputError):
    """A key's value cannot be used. The reader of the site file adds where it was set."""

    def __init__(self, key: str, why: str) -> None:
        super().__init__(f"{key}: {why}")
        self.key = key


@dataclass(frozen=True)
class Settings:
    """The keys of every target."""

    target: str = ""
    image: str = ""
    dockerfile: FilePath = FilePath("")  # For --rebuild. Its folder is the build's context.
    build_stage: str = ""
    storage: str = ""  # s3://BUCKET/PREFIX
    storage_endpoint: str = ""
    storage_region: str = ""
    secrets: list[str] = field(default_factory=list)  # Names of this host's variables.
    variables: dict[str, str] = field(default_factory=dict)
    on_nodes: list[str] = field(default_factory=list)  # Paths that the nodes have already.
    python: str = ""  # On the nodes.
    scratch: str = ""  # The nodes' folder for jobs. Each target has a default.
    gpus_per_node: int | None = None
    cpus_per_node: int | None = None
    memory: Bytes | None = None  # Of a node.
    disk: Bytes | None = None
    time_limit: Seconds | None = None
    queue_timeout: Seconds = Seconds(3600)
    retries: int = 3

    def __post_init__(self) -> None:
        if self.storage and not re.fullmatch(r"s3://[A-Za-z0-9][\w.-]*(/[^\0\n]*)?", self.storage):
            raise SettingError("storage", "write it as s3://BUCKET/PREFIX")
        if self.storage_endpoint and not re.fullmatch(r"https?://[^@\s]+", self.storage_endpoint):
            raise SettingError("storage_endpoint", "write it as https://HOST, with no password")
        # It is not repeated: it may be the secret itself.
        if not all(_VARIABLE.fullmatch(name) for name in self.secrets):
            raise SettingError("secrets", 'list names of variables, such as ["HF_TOKEN"]')
        for name in self.variables:
            if not _VARIABLE.fullmatch(name):
                raise SettingError("variables", f"{shorten(name)!r} is no variable's name")
            if re.search(r"(^|_)(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)(_|$)", name.upper()):
                raise SettingError(
                    "variables", f"{name} looks like a secret; export it, and name it in `secrets`"
                )
        if re.search(r"\s", self.image) or self.image.startswith("-"):
            raise SettingError("image", "write it as REGISTRY/NAME:TAG")
        for key, low, high in [
            ("gpus_per_node", 0, 64),
            ("cpus_per_node", 1, 65536),
            ("retries", 0, 1000),
        ]:
            if (value := getattr(self, key)) is not None and not low <= value <= high:
                raise SettingError(key, f"give a number from {low} to {high}")

    def storage_variables(self) -> dict[str, str]:
        found = {
            "AWS_ENDPOINT_URL": self.storage_endpoint
            or os.environ.get("AWS_ENDPOINT_URL_S3")
            or os.environ.get("AWS_ENDPOINT_URL"),
            "AWS_REGION": self.storage_region
            or os.environ.get("AWS_REGION")
            or os.environ.get("AWS_DEFAULT_REGION"),
            # Left as it is, it would beat the profile's endpoint on this host.
            "AWS_ENDPOINT_URL_S3": os.environ.get("AWS_ENDPOINT_URL_S3") and self.storage_endpoint,
            "TROUPE_S3_ADDRESSING_STYLE": os.environ.get("TROUPE_S3_ADDRESSING_STYLE"),
        }
        return {name: value for name, value in found.items() if value}


def keys_of(kind: Any) -> list[str]:
    return [each.name for each in dataclasses.fields(kind)]


def read(kind: type[_Options], values: Mapping[str, object]) -> _Options:
    """Fills a dataclass from the keys that it knows, by the types of its fields."""
    hints = typing.get_type_hints(kind)
    known = [key for key in keys_of(kind) if key in values]
    return kind(**{key: _convert(key, values[key], hints[key]) for key in known})


def _convert(key: str, value: object, kind: Any) -> object:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return None if value is None else _convert(key, value, parts[0])
    if origin is list:
        items = value if isinstance(value, list) else _split(key, value)
        return [_convert(key, item, parts[0]) for item in items]
    if origin is dict:
        if not isinstance(value, dict):
            raise SettingError(key, 'give a table, such as { NAME = "value" }')
        return {name: _convert(key, item, parts[1]) for name, item in value.items()}
    if origin is typing.Literal:
        if value not in parts:
            raise SettingError(key, f"give one of {', '.join(map(str, parts))}")
        return value
    return _SCALARS[kind](key, value)


def _split(key: str, value: object) -> list[str]:
    if not isinstance(value, str):
        raise SettingError(key, 'give a list, such as ["a", "b"]')
    return [item.strip() for item in value.split(",") if item.strip()]


def _text(key: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float) or "\0" in str(value):
        raise SettingError(key, "give text in quotes")
    return str(value)


def _truth(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise SettingError(key, "give true or false")
    return value


def _number(key: str, value: object) -> float:
    try:
        number = float(_text(key, value))
    except (ValueError, SettingError):
        number = math.nan
    if not 0 <= number < _MAX_NUMBER:
        raise SettingError(key, "give a number, from 0 up")
    return number


def _count(key: str, value: object) -> int:
    if not (number := _number(key, value)).is_integer():
        raise SettingError(key, "give a whole number")
    return int(number)


def _seconds(key: str, value: object) -> int:
    text = _text(key, value).replace(" ", "")
    if re.fullmatch(r"(\d+(\.\d+)?[dhms])+", text):
        parts = re.findall(r"([\d.]+)(\D)", text)
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    else:
        seconds = float(text) if re.fullmatch(r"\d+(\.\d+)?(e\d+)?", text) else 0
    if not 0 < seconds <= 3650 * 86400:
        raise SettingError(key, 'give a time of up to ten years, such as "45m", "1h30m" or "2d"')
    return math.ceil(seconds)


def _bytes(key: str, value: object) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])(i?)B?", _text(key, value))
    size = 0.0
    if found:
        size = float(found[1]) * (1024 if found[3] else 1000) ** ("KMGT".index(found[2]) + 1)
    if size < 1:
        raise SettingError(key, 'give a size with its unit, such as "60Gi"')
    return math.ceil(size)


_SCALARS: dict[Any, Any] = {
    str: _text,
    FilePath: _text,
    bool: _truth,
    float: _number,
    int: _count,
    Seconds: _seconds,
    Bytes: _bytes,
}
