"""Pretrained weights: a Hugging Face model or a local folder, pinned to one revision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from cof_mlflow._util.errors import CofError, describe, require
from cof_mlflow._util.hashing import path_digest
from cof_mlflow._util.settings import is_stored, locate

_WITHOUT_NETWORK = (
    " To run with no network, run the command once where the hub can be reached, copy the folder HF_HOME "
    "(~/.cache/huggingface) from there, and set HF_HUB_OFFLINE=1."
)


def _folder_or_name(value: Any, info: ValidationInfo) -> Any:
    if is_stored(info) and Path(str(value)).is_absolute():
        return Path(value)
    if (folder := locate(str(value), info)).is_dir():
        return folder
    if str(value).startswith((".", "~")) or Path(str(value)).is_absolute():
        raise ValueError(f"the folder {folder} does not exist")
    return str(value)


ModelName = Annotated[str | Path, BeforeValidator(_folder_or_name)]


class Checkpoint:
    """A pretrained model's files, from the Hugging Face Hub or a local folder.

    The constructor fetches only the small `config` file, so a run that is served from the cache loads no weights.

    Attributes:
        identity: A string that changes whenever the weights do. It is part of cache keys.
        revision: The commit of a model on the hub.
    """

    def __init__(self, model: str | Path, revision: str | None, alternatives: str, config: str = "config.json") -> None:
        self.model, self._alternatives = model, alternatives
        self.revision: str | None = None
        library, extra = (
            ("diffusers", "diffusion") if config == "model_index.json" else ("transformers", "transformers")
        )
        for module in ("torch", library):
            if find_spec(module) is None:  # Importing them would cost a cached run seconds.
                require(module, extra)
        with self.loading():
            if isinstance(model, Path):
                self.config_file = model / config
                self.config_file.stat()
                self.identity = path_digest(model)
            else:
                hub = require("huggingface_hub", extra)
                self.config_file = Path(self._download(hub, config, revision))
                # The snapshot's folder is named after its commit.
                self.revision = self.config_file.parent.name
                self.identity = f"{model}@{self.revision}"

    def _download(self, hub: Any, name: str, revision: str | None) -> str:
        """The hub's own client turns to its cache if there is no network, but not if a proxy refuses it."""
        try:
            return str(hub.hf_hub_download(self.model, name, revision=revision))
        except Exception:  # Its exception types differ between releases.
            if not isinstance(cached := hub.try_to_load_from_cache(self.model, name, revision=revision), str):
                raise
            return cached

    def load(self, from_pretrained: Callable[..., Any], **options: Any) -> Any:
        """As in `_download`, the cache serves if the hub refuses. The hub is first, as the cache may lack a file."""
        try:
            return from_pretrained(str(self.model), revision=self.revision, **options)
        except Exception:
            with suppress(Exception):  # The first error says more.
                if self.revision:
                    return from_pretrained(str(self.model), revision=self.revision, local_files_only=True, **options)
            raise

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Turns a failure to load into a `CofError` that lists the alternatives. It never substitutes another model."""
        try:
            yield
        except CofError:
            raise
        except Exception as error:
            offline = "" if isinstance(self.model, Path) else _WITHOUT_NETWORK
            raise CofError(
                f"Cannot load {self.model} ({describe(error, 160)}). {self._alternatives}{offline}"
            ) from error


def commit_of(model: str | Path, revision: str | None, config: str = "config.json") -> str | None:
    """The commit that `revision` points to now.

    If that cannot be found out, `revision` is returned unchanged, and building the model later reports the reason.
    """
    with suppress(CofError):
        return revision if isinstance(model, Path) else Checkpoint(model, revision, "", config).revision
    return revision
