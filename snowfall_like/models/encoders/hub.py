"""The files of a Hugging Face model, by its hub name or its folder. Only data is ever read."""

import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError

logger = logging.getLogger(__name__)

CONFIG, WEIGHTS, PICKLED = "config.json", "model.safetensors", "pytorch_model.bin"
# Offline, the cache is taken for the whole model, as transformers takes it. But defaults for the
# audio could give wrong scores, and this is the last file that may have those settings.
_LAST_FOR_AUDIO = "processor_config.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@.+)?")


def missing_extra(torch_version: str = "2") -> InputError:
    bound = " 'transformers<4.40' 'peft<0.12'" if torch_version < "2" else ""
    command = f"pip install 'snowfall-like[pretrained]'{bound}"
    return InputError(f"a Hugging Face model needs transformers; run `{command}`")


def is_hub_model(name: str) -> bool:
    """Whether `name` is a folder of transformers, or no path and of the form OWNER/MODEL."""
    found = _HUB_NAME.fullmatch(name)
    return Path(name, CONFIG).is_file() or bool(found and not Path(found[1]).exists())


class HubModel:
    """`name` is a folder or a hub name, which may end in @REVISION."""

    def __init__(self, name: str) -> None:
        self.name, self.folder = name, Path(name).expanduser()
        self._repository, _, self._revision = name.partition("@")
        if self.folder.is_file():
            raise InputError("is a file; give the model's folder", name)
        is_path = name.startswith(("/", ".", "~")) or self._repository.count("/") > 1
        if is_path and not self.folder.is_dir():
            raise InputError("no such folder; check the path", name)
        self.config = self.json(CONFIG)
        if not isinstance(self.config.get("model_type"), str):
            message = f"has no {CONFIG} that names a model_type, so it is no model of transformers"
            raise InputError(
                f"{message}; give one that is, such as facebook/wav2vec2-base-960h", name
            )

    @property
    def has_ctc_head(self) -> bool:
        return any(str(kind).endswith("ForCTC") for kind in self.config.get("architectures") or ())

    def file(self, filename: str) -> Path | None:
        """Where it is, after a download if need be. None if the model has no such file."""
        if self.folder.is_dir():
            return self.folder / filename if (self.folder / filename).is_file() else None
        try:
            from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache, utils
        except ImportError:
            raise missing_extra() from None
        place: Any = dict(
            repo_id=self._repository, filename=filename, revision=self._revision or None
        )
        try:
            return Path(hf_hub_download(**place))
        except utils.LocalEntryNotFoundError as error:
            # The client says this of every failure. A file is absent only if the hub says so, or
            # said so earlier: the cache then holds a mark, which is neither a path nor None.
            cause = error.__cause__ or error
            status = getattr(getattr(cause, "response", None), "status_code", None)
            is_marked = not isinstance(try_to_load_from_cache(**place), str | None)
            is_done_without = constants.HF_HUB_OFFLINE and filename != _LAST_FOR_AUDIO
            if filename != CONFIG and (status == 404 or is_marked or is_done_without):
                return None
        except utils.EntryNotFoundError:
            return None
        except Exception as error:  # the hub's client and its HTTP library share no other base
            cause = error
        raise self._not_fetched(filename, cause)

    def _not_fetched(self, filename: str, cause: BaseException) -> InputError:
        return InputError(
            f"cannot fetch {filename} of {self.name!r} from the Hugging Face hub "
            f"({str(cause).strip().partition(chr(10))[0]}); check the name and the network, or "
            "give the folder of a downloaded copy"
        )

    def json(self, filename: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        if (path := self.file(filename)) is None:
            return {}
        try:
            return dict(json.loads(path.read_text(encoding="utf-8-sig")))
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"cannot be read ({error}); fetch it again", path) from None

    def arpa_file(self) -> Path | None:
        """The n-gram model in language_model/, where transformers keeps one for pyctcdecode."""
        folder, pattern = self.folder, "language_model/*.arpa*"
        if not folder.is_dir():
            if self.file("language_model/attrs.json") is None:
                return None
            from huggingface_hub import snapshot_download

            revision = self._revision or None
            try:
                fetched = snapshot_download(
                    self._repository, revision=revision, allow_patterns=pattern
                )
            except Exception as error:  # as in `file`
                raise self._not_fetched("language_model/", error) from None
            folder = Path(fetched)
        found = min(folder.glob(pattern), default=None)
        if found is None and (folder / "language_model").is_dir():
            message = "%s: its LM is left out, as it is no ARPA file; give one to `import --arpa`"
            logger.warning(message, self.name)
        return found

    def weight_files(self) -> list[Path]:
        for kind in WEIGHTS, PICKLED:
            if whole := self.file(kind):
                return [whole]
            shards = self.json(f"{kind}.index.json").get("weight_map")
            names = sorted(set(map(str, shards.values()))) if isinstance(shards, Mapping) else []
            files = {name: self.file(name) for name in names if name == Path(name).name}
            if missing := [name for name, path in files.items() if path is None]:
                raise InputError(f"has no {missing[0]}; fetch it again", self.name)
            if files:
                return [*filter(None, files.values())]
        message = f"has no {WEIGHTS} or {PICKLED}; give the folder that `save_pretrained` writes"
        raise InputError(message, self.name)
