"""Importing a custom class from `module:Name`."""

import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from tkgdist.errors import UserError, make_unknown_name_error

T = TypeVar("T")


def find_class(category: str, name: str, built_in: Mapping[str, type[T]], base: Any) -> type[T]:
    """Return a built-in or custom class, or raise UserError.

    Args:
        category: What the class is, for error messages, such as "model".
        name: A key of `built_in`, or `module:Name`.
        built_in: The built-in classes by name.
        base: The class that a custom class must subclass.
    """
    if name in built_in:
        return built_in[name]
    module_name, _, class_name = name.partition(":")
    if not (module_name and class_name):
        raise make_unknown_name_error(category, name, built_in)
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        custom_class = getattr(importlib.import_module(module_name), class_name)
    except Exception as error:
        raise UserError(f"Cannot import the {category} {name!r}: {error}") from error
    if not (isinstance(custom_class, type) and issubclass(custom_class, base)):
        raise UserError(f"The {category} {name!r} must subclass {base.__module__}.{base.__name__}.")
    return custom_class
