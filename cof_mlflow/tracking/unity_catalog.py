"""How Unity Catalog differs from MLflow's own registry, by MLflow's source and Databricks' documentation."""

import mlflow
from mlflow.utils.uri import is_databricks_unity_catalog_uri, is_oss_unity_catalog_uri

from cof_mlflow._util.hashing import digest, slug
from cof_mlflow._util.redaction import inert

MAX_TAG_BYTES = 256  # Every registry gets tags this short, so that all of them behave alike.


def is_unity_catalog() -> bool:
    uri = mlflow.get_registry_uri()
    return bool(is_databricks_unity_catalog_uri(uri) or is_oss_unity_catalog_uri(uri))


def short_tag(value: str) -> str:
    encoded = (value := inert(value)).strip().encode()
    return (
        value.strip() if len(encoded) <= MAX_TAG_BYTES else f"{encoded[: MAX_TAG_BYTES - 3].decode(errors='ignore')}…"
    )


def tag_slug(name: str) -> str:
    """`name` as a part of a version's tag key. Unity Catalog forbids `-` there, so a hash keeps `a-b` from `a_b`."""
    text = slug(name)
    return f"{text.replace('-', '_')}_{digest(name)[:8]}" if "-" in text and is_unity_catalog() else text
