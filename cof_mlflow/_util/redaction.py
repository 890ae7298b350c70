"""Keeps credentials and control characters out of the text that we print or store."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

# Matches `user:password@` in a URI. A password may contain a slash, but in an http(s) address `host:5000/a@b` is read
# as a port and a path.
_USER_INFO = re.compile(r"(?<=://)(?:(?:(?<!http://)(?<!https://)|(?![^\s/:@]*:\d+/))[^\s/:@]*:\S*|[^/\s]*)@")
_ODBC_STRING = re.compile(r"(odbc_connect=)[^&\s]+", re.IGNORECASE)
_SECRET_QUERY_PARAMETER = re.compile(
    r"([?&;][\w-]*(?:token|password|pwd|secret|key|sig|signature|credential)=)[^&;\s]+", re.IGNORECASE
)
_SECRET_VARIABLE = re.compile(r"(PASSWORD|PASSWD|TOKEN|SECRET|_KEY|KEY_ID|CONNECTION_STRING)$", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")
_MIN_SECRET_LENGTH = 5  # A shorter value, such as `true`, occurs in too much ordinary text to be masked.


def inert(text: str) -> str:
    """Spells out the control characters that a terminal would obey. Line ends and tabs stay."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def redact_uri(text: str) -> str:
    return _SECRET_QUERY_PARAMETER.sub(r"\1***", _ODBC_STRING.sub(r"\1***", _USER_INFO.sub("***@", text)))


def redact(text: str) -> str:
    """Masks credentials in URIs, and the values of secret environment variables.

    Use it for text that other code wrote, such as an exception's message, which may quote the environment.
    """
    secrets = {value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)}
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        if found := _USER_INFO.search(os.environ.get(name, "")):
            password = found[0][:-1].split(":", 1)[-1]
            secrets |= {password, unquote(password)}
    for secret in sorted((secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH), key=len, reverse=True):
        text = text.replace(secret, "***")
    return inert(redact_uri(text))
