"""A checkpoint's files, from a directory, from the local cache, or else from the Hugging Face Hub.

`huggingface_hub` does the caching, retrying and resuming. Each file is fetched when it is first
read, from the commit that gave config.json, so a refusal comes before the weights are downloaded.
"""

import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm
from safetensors import SafetensorError
from torch import Tensor

from heedful.engine.inference.mapped_weights import map_tensors
from heedful.engine.progress import print_status
from heedful.errors import HeedfulWarning, ModelError
from heedful.files import PathLike

_CONFIG, _WEIGHTS, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_TIMEOUT_SECONDS = 15  # for the Hub's first response
_QUANTIZATION_KEYS = ("quantization_config", "quantization")  # of transformers, and of MLX


def get_display_name(name: PathLike) -> str:
    """Return a Hub name, or the last part of a local path, for storage in a model file."""
    path = Path(os.path.expanduser(name))
    return path.resolve().name if path.exists() or path.is_absolute() else str(name)


class CheckpointFiles:
    """`name` is a directory, or a name on the Hub with an optional `@revision`."""

    def __init__(self, name: PathLike, show_progress: bool = True) -> None:
        self.name, self._show, self._has_warned = str(name), show_progress, False
        self._directory, self._repository, self._revision = (
            Path(os.path.expanduser(name)),
            "",
            "main",
        )
        if not self._directory.is_dir():
            with self._translate_errors():
                self._pin_snapshot()
        if self.read_text(_CONFIG) is None:
            raise ModelError(f"{name} has no config.json, so it holds no published model.")
        self.config = self.read_json(_CONFIG)
        if key := next(filter(self.config.get, _QUANTIZATION_KEYS), None):
            raise ModelError(
                f"{name} has a {key}, and heedful reads only unquantized weights. "
                "Pass the checkpoint that it was made from as --pretrained."
            )

    @property
    def pinned_name(self) -> str:
        """A name that resolves to the same weights, without revealing the home directory."""
        if self._repository:
            return f"{self._repository}@{self._revision}"
        path, home = self._directory.resolve(), Path(os.path.expanduser("~")).resolve()
        return str("~" / path.relative_to(home) if path.is_relative_to(home) else path)

    def has_local_weights(self) -> bool:
        if (self._directory / _WEIGHTS).is_file():
            return True
        shards = self._read_shard_names() if (self._directory / _INDEX).is_file() else []
        return bool(shards) and all((self._directory / shard).is_file() for shard in shards)

    def read_text(self, filename: str) -> str | None:
        """Return the text of `filename`, or None if the checkpoint does not have it."""
        path = self._directory / filename
        if self._repository and not path.is_file():
            with self._translate_errors():
                self._download_optional(filename)
        try:
            return path.read_text(encoding="utf-8") if path.is_file() else None
        except UnicodeDecodeError as error:
            raise self.make_damage_error(filename) from error

    def read_json(self, filename: str) -> dict[str, Any]:
        text = self.read_text(filename)
        try:
            return {} if text is None else dict(json.loads(text))
        except (TypeError, ValueError) as error:
            raise self.make_damage_error(filename) from error

    def load_tensors(self) -> dict[str, Tensor]:
        """Return the memory-mapped tensors. A single file is preferred to shards."""
        if self._repository and not self.has_local_weights():
            with self._translate_errors():
                self._download_weights()
        is_sharded = not (self._directory / _WEIGHTS).is_file()
        tensors: dict[str, Tensor] = {}
        for filename in (is_sharded and self._read_shard_names()) or [_WEIGHTS]:
            if not (self._directory / filename).is_file():
                raise ModelError(
                    f"{self.name} has no {filename}. "
                    "Only safetensors are read, as a pickle can run code."
                )
            try:
                tensors |= map_tensors(self._directory / filename)
            except (SafetensorError, OSError) as error:
                raise self.make_damage_error(filename) from error
        return tensors

    def make_damage_error(self, filename: str) -> ModelError:
        """Return an error that names the cached blob, as a deleted symlink would be restored."""
        return ModelError(
            f"{self.name}: {filename} is damaged or incomplete. "
            f"Delete {(self._directory / filename).resolve()} and download it again."
        )

    def _read_shard_names(self) -> list[str]:
        return sorted(set(self.read_json(_INDEX).get("weight_map", {}).values()))

    def _pin_snapshot(self) -> None:
        """Use the cached commit if it has the weights, and otherwise the revision's newest."""
        self._repository, self._revision = _parse_name(self.name)
        path = hub.try_to_load_from_cache(self._repository, _CONFIG, revision=self._revision)
        if isinstance(path, str):
            self._directory = Path(path).parent
        if not (isinstance(path, str) and self.has_local_weights()):
            self._directory = self._download(_CONFIG).parent
        self._revision = self._directory.name

    @cached_property
    def _hub_response(self) -> hub.ModelInfo | Exception | None:
        """The model info, the error from fetching it, or None after a transient HTTP error.

        It is requested once before any download, because a failing download retries for a long
        time.
        """
        try:
            return hub.model_info(
                self._repository, revision=self._revision, timeout=_TIMEOUT_SECONDS
            )
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            is_transient = (
                status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS
            )
            return None if is_transient else error
        except Exception as error:  # network errors have no common class
            return error

    def _download(self, filename: str, show_progress: bool = False) -> Path:
        if isinstance(self._hub_response, Exception):
            raise self._hub_response
        bar = None if show_progress and sys.stderr.isatty() else _DisabledProgressBar
        return Path(
            hub.hf_hub_download(self._repository, filename, revision=self._revision, tqdm_class=bar)
        )

    def _download_optional(self, filename: str) -> None:
        """Download `filename` if it exists. Offline, an uncached file counts as absent."""
        exists = self._look_up_file(filename)
        if (
            exists is None
            and isinstance(self._hub_response, Exception)
            and self.has_local_weights()
        ):
            if not self._has_warned:
                message = (
                    f"The Hub cannot be reached to check whether {self.name} has files that are "
                    f"not cached, such as {filename}. Run once online to complete the cache."
                )
                warnings.warn(message, HeedfulWarning, stacklevel=2)
            self._has_warned = True
        elif exists is not False:
            with suppress(errors.RemoteEntryNotFoundError):
                self._download(filename)

    def _look_up_file(self, filename: str) -> bool | None:
        """Return whether the commit has the uncached `filename`, or None if that is unknown."""
        if hub.try_to_load_from_cache(self._repository, filename, revision=self._revision):
            return False  # the library's marker for a file that does not exist
        return filename in self._filenames if self._filenames else None

    @cached_property
    def _filenames(self) -> set[str]:
        """The commit's files, if they can be listed. A mirror's 404 does not mark a file absent."""
        with suppress(errors.CachedRepoTreeNotFoundError):
            tree = hub.get_cached_repo_tree(self._repository, revision=self._revision)
            return {entry.path for entry in tree}
        info = self._hub_response
        if not (isinstance(info, hub.ModelInfo) and info.sha == self._revision):
            return set()
        with suppress(errors.HfHubHTTPError):  # it caches the list, for runs with no network
            hub.snapshot_download(
                self._repository,
                revision=self._revision,
                allow_patterns=_CONFIG,
                tqdm_class=_DisabledProgressBar,
            )
        return {entry.rfilename for entry in info.siblings or ()}

    def _download_weights(self) -> None:
        sizes = {}
        if self._look_up_file(_WEIGHTS) is not False:
            with suppress(errors.RemoteEntryNotFoundError):
                sizes[_WEIGHTS] = self._fetch_size(_WEIGHTS)
        sizes = sizes or {shard: self._fetch_size(shard) for shard in self._read_shard_names()}
        if self._show and sizes:
            megabytes = sum(sizes.values()) / 1e6
            print_status(f"Downloading {self.name} from the Hugging Face Hub: {megabytes:,.0f} MB.")
        for filename in sizes:
            self._download(filename, self._show)

    def _fetch_size(self, filename: str) -> int:
        url = hub.hf_hub_url(self._repository, filename, revision=self._revision)
        timeout = hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
        return hub.get_hf_file_metadata(url, timeout=timeout, retry_on_errors=True).size or 0

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except ModelError, HeedfulWarning:
            raise
        except errors.GatedRepoError as error:
            raise ModelError(
                f"{self.name} is gated. Accept its terms on huggingface.co, then run: hf auth login"
            ) from error
        except errors.RevisionNotFoundError as error:
            raise ModelError(
                f"{self._repository} has no revision {self._revision!r}. "
                f"Pass --pretrained {self._repository} for its main branch."
            ) from error
        except errors.RepositoryNotFoundError as error:
            raise ModelError(
                f"There is no directory {self.name}, and no public model of that name."
            ) from error
        except Exception as error:  # network errors have no common class
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise ModelError(
                f"Cannot download {self.name} ({cause}). Check the name and the connection, "
                "or give --pretrained a directory that holds the model."
            ) from error


class _DisabledProgressBar(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]


def _parse_name(name: str) -> tuple[str, str]:
    """Return the repository and the revision in `name`."""
    repository, _, revision = name.partition("@")
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", repository) or name.endswith(".safetensors"):
        raise ModelError(
            f"--pretrained takes a folder or a name such as google-t5/t5-small, not {name}. "
            "A file that --save wrote goes with --model."
        )
    return repository, revision or "main"
