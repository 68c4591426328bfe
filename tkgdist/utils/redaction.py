"""Removing credentials from URIs, and escaping text for a terminal."""

import re
from typing import Any

URI_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"

_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:@]*)(:\d*)?")
# In these, digits after the colon are a port. Elsewhere they may be the start of a password.
_SCHEMES_WITH_PATHS = ("http://", "https://", "hdfs://", "viewfs://")
_QUERY_STRING = re.compile(r"\?[\w%.-]+(=|%3D)[^\s)'\"]*")

_BIDIRECTIONAL_CONTROLS = [0x61C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_UNSAFE_CODES = [*range(32), *range(127, 160), *_BIDIRECTIONAL_CONTROLS]
_ESCAPES = {code: repr(chr(code))[1:-1] for code in _UNSAFE_CODES}
_MULTILINE_ESCAPES = {code: text for code, text in _ESCAPES.items() if chr(code) not in "\n\t"}
_UNSAFE_IN_JSON = re.compile(f"[{''.join(chr(code) for code in _UNSAFE_CODES if code >= 127)}]")


def redact_uri(value: Any) -> Any:
    """Return a URI without its credentials and query string, and any other value unchanged."""
    match = re.match(URI_SCHEME, value) if isinstance(value, str) else None
    if not match:
        return value
    scheme, rest = match[0], value[match.end() :]
    authority, location = re.split(r"[/?]", rest)[0], rest.partition("?")[0]
    if "@" in authority:
        rest = rest[authority.rindex("@") + 1 :]
    elif ":" in authority and "@" in rest:
        has_port = _HOST_AND_PORT.fullmatch(authority)
        if not (has_port and (scheme.lower() in _SCHEMES_WITH_PATHS or "@" not in location)):
            # The password holds an unescaped "/" or "?", so the URI cannot be parsed.
            credentials, _, rest = rest.rpartition("@")
            rest = "***" if "?" in credentials else rest
    return scheme + rest.partition("?")[0]


def redact(text: str) -> str:
    """Return a library's message without the credentials and query strings of its URLs.

    Do not apply it to labels, which may be URLs themselves.
    """
    text = re.sub(rf"{URI_SCHEME}\S*", lambda match: redact_uri(match[0]), text)
    return _QUERY_STRING.sub("", text)  # urllib3 quotes a URL without its scheme and host.


def escape_controls(text: str, multiline: bool = False) -> str:
    """Return `text` with control and bidirectional characters as Python escapes."""
    return text.translate(_MULTILINE_ESCAPES if multiline else _ESCAPES)


def escape_json_controls(document: str) -> str:
    """Return equivalent JSON, with the control characters that encoders leave raw escaped."""
    return _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", document)
