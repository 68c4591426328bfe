"""The experiment that a command requests: new, resumed, or sent as a job."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias
from urllib.parse import urlsplit

from tkgdist.config.loader import (
    Values,
    build_settings,
    check_value,
    flatten_values,
    get_public_values,
    get_values,
    read_config,
)
from tkgdist.config.schema import Config, ModelSettings, TrackingSettings
from tkgdist.config.spaces import parse_search_options
from tkgdist.config.studies import parse_study_options
from tkgdist.data.files import report_read_errors
from tkgdist.data.sources import is_named, is_remote
from tkgdist.errors import UserError
from tkgdist.storage.formats import EXPERIMENT_KEYS, decode_fields, encode_fields
from tkgdist.storage.migrations import read_spec_file
from tkgdist.storage.paths import StoragePath
from tkgdist.storage.run_directory import RESULT_FILE, SPEC_FILE
from tkgdist.training.config import resolve_config
from tkgdist.utils.redaction import redact_uri

Command: TypeAlias = Literal["train", "tune", "compare"]

_MUTABLE_KEYS = ("resources.", "tracking.", "train.checkpoint_seconds", "dataset")


@dataclass(frozen=True)
class ExperimentSpec:
    command: Command
    # Only the keys that were given, so that a trial of another model gets that model's defaults.
    values: Values
    options: dict[str, Any] = field(default_factory=dict)
    # For a run of an earlier release: the values that keep its original behaviour.
    migrated_values: Values = field(default_factory=dict)
    # By model name: the defaults when the run began, so that it outlives a change of them.
    defaults: dict[str, Values] = field(default_factory=dict)

    @classmethod
    def from_options(
        cls, command: Command, values: Values, options: dict[str, Any]
    ) -> "ExperimentSpec":
        """Validate `options` and read their files, so that the spec can be saved or sent."""
        if command == "train":
            refit = {"refit": True} if options["refit"] else {}
            return cls(command, get_values(resolve_config(values | refit)))
        if values.get("refit"):
            raise UserError(f"{command} needs validation facts, and refit leaves none. Unset it.")
        parse_options: Any = parse_search_options if command == "tune" else parse_study_options
        return cls(command, values, parse_options(**options))

    @classmethod
    def load(cls, directory: StoragePath, overrides: Values) -> "ExperimentSpec":
        """Return the spec that the run in `directory` began with, plus `overrides`."""
        with report_read_errors(str(directory)):
            if not directory.contains(SPEC_FILE):
                raise UserError(
                    f"There is no run to resume at {directory}: {SPEC_FILE} is missing."
                )
            stored = read_spec_file(directory)
        if fixed_keys := [key for key in overrides if not key.startswith(_MUTABLE_KEYS)]:
            raise UserError(
                f"A resumed run cannot change {fixed_keys[0]}: only resources.*, tracking.* and "
                "train.checkpoint_seconds. Start a new run."
            )
        # Credentials are never saved, but the environment may still hold them.
        uri = os.environ.get("MLFLOW_TRACKING_URI", "")
        uri = uri if redact_uri(uri) == stored["store"] else stored["store"]
        return decode_fields(cls, stored, EXPERIMENT_KEYS).with_values(
            {"tracking.uri": uri} | overrides
        )

    def resolve_config(self, overrides: Values | None = None) -> Config:
        values = self.values | self.migrated_values | (overrides or {})
        defaults = self.defaults.get(values.get("model.name", ModelSettings().name), {})
        return resolve_config(defaults | values)

    def get_tracking_settings(self) -> TrackingSettings:
        """Unlike `resolve_config`, this imports no custom class."""
        return build_settings(TrackingSettings, self.values, "tracking.")

    def with_values(self, values: Values) -> "ExperimentSpec":
        return replace(self, values=self.values | values)

    def with_defaults(self, configs: list[Config]) -> "ExperimentSpec":
        names = {config.model.name for config in configs} if self.command != "train" else set()
        current = {name: get_public_values(resolve_config({"model.name": name})) for name in names}
        return replace(self, defaults=current | self.defaults)

    def with_stored_defaults(self, directory: StoragePath) -> "ExperimentSpec":
        """Return the spec with which a repeated command continues the run in `directory`."""
        with report_read_errors(str(directory)), suppress(ValueError, KeyError, TypeError):
            if directory.contains(SPEC_FILE) and not directory.contains(RESULT_FILE):
                stored = decode_fields(ExperimentSpec, read_spec_file(directory), EXPERIMENT_KEYS)
                return replace(
                    self, migrated_values=stored.migrated_values, defaults=stored.defaults
                )
        return self  # An unreadable run.json is rejected with its directory.

    def is_repeat_of(self, stored: dict[str, Any]) -> bool:
        """Return whether a `run.json` requests the same work, on any resources."""

        def get_work(spec: dict[str, Any]) -> list[Any]:
            values = {k: v for k, v in spec["values"].items() if not k.startswith("resources.")}
            return [spec["kind"], spec["options"], values]

        return get_work(self.to_json()) == get_work(stored)

    def to_json(self) -> dict[str, Any]:
        redacted = replace(self, values={key: redact_uri(v) for key, v in self.values.items()})
        return json.loads(json.dumps(encode_fields(redacted, EXPERIMENT_KEYS)))

    def get_resumed_source(self, run: str) -> str:
        """Return the data's location, in an object store with the endpoint and keys of `run`."""
        source = self.values.get("dataset")
        if source is None:
            raise UserError(
                "This run was given a table. Give it again: tkgdist.resume(RUN, data=...)."
            )
        run_uri, scheme = urlsplit(run), urlsplit(source).scheme
        if not scheme or scheme != run_uri.scheme:
            return source
        keys, at_sign, _ = run_uri.netloc.rpartition("@")
        return f"{scheme}://{keys}{at_sign}{source.partition('://')[2]}?{run_uri.query}".rstrip("?")


def collect_values(
    data: Any,
    config: Any = None,
    model: str | type | None = None,
    workers: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Values:
    """Return the checked values of `config`, then `settings`, then the named options."""
    options = {"model.name": model, "resources.workers": workers}
    values = read_config(config) | flatten_values(settings or {})
    values |= {key: value for key, value in options.items() if value is not None}
    if data is not None:
        values["dataset"] = get_absolute_source(data)
    return {
        key: check_value(key, f"{v.__module__}:{v.__qualname__}" if isinstance(v, type) else v)
        for key, v in values.items()
    }


def get_absolute_source(source: Any) -> str | None:
    """Return a location that is valid from any directory, or None for an in-memory table."""
    if not isinstance(source, str | os.PathLike):
        return None
    source = os.fspath(source)
    is_absolute = is_named(source) or is_remote(source)
    return source if is_absolute else os.path.abspath(os.path.expanduser(source))


def list_custom_classes(configs: list[Config]) -> list[str]:
    names = {name for c in configs for name in (c.model.name, c.curriculum.difficulty)}
    if in_script := [name for name in names if name.startswith("__main__:")]:
        raise UserError(
            f"Workers cannot import {in_script[0]!r}. Move the class into a module of its own."
        )
    return sorted(name for name in names if ":" in name)
