"""Reading, validating and writing config values.

In ascending precedence: schema defaults, the model's defaults, `--config`, `--set`, CLI options.
"""

import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import Field, asdict, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin

import yaml

from tkgdist.config.schema import Config, DataSettings
from tkgdist.errors import UserError, make_unknown_name_error
from tkgdist.utils.redaction import redact, redact_uri

Values: TypeAlias = dict[str, Any]  # by dotted key

PRESETS = Path(__file__).with_name("shipped") / "presets"

_BOUNDS = {
    "ge": ("at least", operator.ge),
    "gt": ("above", operator.gt),
    "le": ("at most", operator.le),
    "lt": ("below", operator.lt),
}
_TYPE_NAMES = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    NoneType: "null",
}


def get_values(config: Config) -> Values:
    """Return every value of `config` by dotted key."""
    return flatten_values(asdict(config))


def get_public_values(config: Config) -> Values:
    """Return the values without the credentials of URIs, for files, logs and MLflow."""
    return {key: redact_uri(value) for key, value in get_values(config).items()}


def dump_config(config: Config) -> str:
    """Return `config` as nested YAML, without the credentials of URIs."""
    return yaml.safe_dump(
        _unflatten(get_public_values(config)), sort_keys=False, allow_unicode=True
    )


def update_config(config: Config, values: Mapping[str, Any]) -> Config:
    """Return a copy of `config` with the nested or dotted `values` validated and applied."""
    return build_settings(Config, get_values(config) | check_values(values))


def check_values(values: Mapping[str, Any]) -> Values:
    """Return nested or dotted `values` by dotted key, each converted to its key's type."""
    return {key: check_value(key, value) for key, value in flatten_values(values).items()}


def build_settings(section: Any, values: Values, prefix: str = "") -> Any:
    """Return an instance of the dataclass `section` from the validated `values` under `prefix`."""
    arguments = {}
    for field in fields(section):
        key = prefix + field.name
        if is_dataclass(field.type):
            arguments[field.name] = build_settings(field.type, values, f"{key}.")
        elif key in values:
            arguments[field.name] = values[key]
    return section(**arguments)


def _iter_fields(section: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    for field in fields(section):
        if is_dataclass(field.type):
            yield from _iter_fields(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


KEYS = dict(_iter_fields(Config))


def check_value(key: str, value: Any) -> Any:
    """Return `value` converted to the type of `key`, or raise UserError.

    Strings are parsed by that type, so `007` and `no` remain strings for a string key.
    """
    if key not in KEYS:
        suffix_matches = [name for name in KEYS if name.endswith(f".{key}")]
        if suffix_matches:
            raise UserError(f"Unknown config key {key!r}. Did you mean {suffix_matches[0]!r}?")
        raise make_unknown_name_error("config key", key, KEYS)
    field = KEYS[key]
    member_types = (
        get_args(field.type) if get_origin(field.type) in (Union, UnionType) else [field.type]
    )
    # `str` accepts any string, so it is tried last.
    for member_type in sorted(member_types, key=lambda member_type: member_type is str):
        with suppress(ValueError):
            converted = _convert_value(value, member_type)
            break
    else:
        expected = " or ".join(
            _TYPE_NAMES.get(member_type) or " or ".join(map(repr, get_args(member_type)))
            for member_type in member_types
        )
        raise UserError(f"{key} must be {expected}, not {redact_uri(value)!r}.")
    for name, bound in field.metadata.get("bounds", {}).items():
        description, compare = _BOUNDS[name]
        if isinstance(converted, int | float) and not compare(converted, bound):
            raise UserError(f"{key} must be {description} {bound:,}, not {value}.")
    return converted


def _convert_value(value: Any, target_type: Any) -> Any:
    text = str(value).strip()
    if get_origin(target_type) is Literal:
        choices = {str(choice): choice for choice in get_args(target_type)}
    elif target_type is bool:
        choices = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
    elif target_type is NoneType:
        choices = dict.fromkeys(["null", "none"])
    elif target_type is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    elif target_type in (int, float) and math.isfinite(number := target_type(text)):
        return number
    else:
        raise ValueError(value)
    if text.lower() not in choices:
        raise ValueError(value)
    return choices[text.lower()]


def flatten_values(nested: Mapping[str, Any], prefix: str = "") -> Values:
    """Return the leaves of `nested` by dotted key, each key prefixed with `prefix`."""
    flat: Values = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten_values(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _unflatten(values: Values) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        section = nested
        for section_name in sections:
            section = section.setdefault(section_name, {})
        section[name] = value
    return nested


def parse_assignments(assignments: Iterable[str]) -> Values:
    """Return the unvalidated values of `KEY=VALUE` strings."""
    values = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise UserError(
                f"--set takes KEY=VALUE, such as train.epochs=5, not {redact(assignment)!r}."
            )
        values[key.strip()] = value
    return values


def read_yaml(
    source: str | os.PathLike[str], category: str, built_in_directory: Path
) -> dict[str, Any]:
    """Return the mapping in a YAML file, or raise UserError.

    Args:
        source: A path, or the name of a built-in file without its extension.
        category: What the file is, for error messages, such as "config".
        built_in_directory: The package directory that contains the built-in files.
    """
    names = {
        path.relative_to(built_in_directory).with_suffix("").as_posix(): path
        for path in built_in_directory.rglob("*.yaml")
    }
    path = Path(source)
    if not path.is_file():
        if str(source) not in names:
            hint = f" The built-in names are: {', '.join(sorted(names))}." if names else ""
            raise UserError(f"The {category} file {redact_uri(source)} does not exist.{hint}")
        path = names[str(source)]
    try:
        mapping = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        cause = redact(" ".join(str(error).split()))
        raise UserError(f"The {category} file {source} is not readable YAML: {cause}") from error
    if not isinstance(mapping, dict | NoneType):
        raise UserError(
            f"The {category} file {source} must contain a mapping of `key: value` lines."
        )
    return mapping or {}


def read_config(source: str | os.PathLike[str] | Mapping[str, Any] | None) -> Values:
    """Return the unvalidated values of `source`: a file path, a preset's name, or a mapping."""
    if source is None or isinstance(source, Mapping):
        return flatten_values(source or {})
    return flatten_values(read_yaml(source, "config", PRESETS))


def resolve_data_settings(config: Any, settings: Mapping[str, Any]) -> DataSettings:
    """Return the `data` section of `config` with `settings` applied, which needs no model."""
    values = check_values(read_config(config) | flatten_values(settings))
    return build_settings(DataSettings, values, "data.")
