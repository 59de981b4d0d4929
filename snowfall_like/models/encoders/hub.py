"""The files of a Hugging Face model, by its hub name or its folder. Only data is ever read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError

CONFIG, WEIGHTS, SHARDS = "config.json", "model.safetensors", "model.safetensors.index.json"


def missing_extra(torch_version: str = "2") -> InputError:
    bound = " 'transformers<4.40'" if torch_version < "2" else ""
    command = f"pip install 'snowfall-like[pretrained]'{bound}"
    return InputError(f"a Hugging Face model needs transformers; run `{command}`")


class HubModel:
    def __init__(self, name: str) -> None:
        self.name, self.folder = name, Path(name).expanduser()
        if self.folder.is_file():
            raise InputError("is a file; give the model's folder", name)
        if not self.folder.is_dir() and (name.startswith(("/", ".", "~")) or name.count("/") > 1):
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
            from huggingface_hub import hf_hub_download, try_to_load_from_cache, utils
        except ImportError:
            raise missing_extra() from None
        try:
            return Path(hf_hub_download(self.name, filename))
        except utils.LocalEntryNotFoundError as error:
            # The client says this of every failure. A file is absent only if the hub says so, or
            # said so earlier: the cache then holds a mark, which is neither a path nor None.
            cause = error.__cause__ or error
            status = getattr(getattr(cause, "response", None), "status_code", None)
            is_marked = not isinstance(try_to_load_from_cache(self.name, filename), str | None)
            if filename != CONFIG and (status == 404 or is_marked):
                return None
        except utils.EntryNotFoundError:
            return None
        except Exception as error:  # the hub's client and its HTTP library share no other base
            cause = error
        raise InputError(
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

    def weight_files(self) -> list[Path]:
        if whole := self.file(WEIGHTS):
            return [whole]
        shards = self.json(SHARDS).get("weight_map")
        names = sorted(set(map(str, shards.values()))) if isinstance(shards, Mapping) else []
        files = [self.file(name) for name in names if name == Path(name).name]
        if not files or None in files:
            raise InputError(
                f"has no {WEIGHTS}. Other weight files can hold code, and are not read; if you "
                "trust them, load the model with transformers and give the folder that its "
                "`save_pretrained` writes",
                self.name,
            )
        return [*filter(None, files)]
