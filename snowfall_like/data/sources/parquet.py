"""Parquet tables, as of Hugging Face datasets, whose audio is in the rows or named by them.

Times beside embedded audio are ignored, since such a clip has been cut already.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError
from snowfall_like.data.disk_table import DiskTable, Origin
from snowfall_like.data.sources.fields import AUDIO_SUFFIXES
from snowfall_like.data.sources.reading import Reading
from snowfall_like.data.sources.table import Fields, match_columns, row_utterances
from snowfall_like.data.utterance import Utterance

_ROWS_AT_ONCE, _BUFFER_BYTES = 16, 2**20


def read_parquet(shards: Sequence[Path], reading: Reading) -> Iterator[Utterance]:
    return row_utterances(shards[0], _rows(shards, reading), reading)


def _rows(shards: Sequence[Path], reading: Reading) -> Iterator[Fields]:
    with DiskTable() as names:
        for path in shards:
            for number, fields in enumerate(_cells(path), 1):
                cell = fields["audio"]
                cell = cell if isinstance(cell, dict) else {"bytes": cell, "path": cell}
                content, fields["audio"] = cell.get("bytes"), cell.get("path")
                if isinstance(content, bytes):
                    named = Path(fields["audio"] if isinstance(fields["audio"], str) else "")
                    suffix = named.suffix if named.suffix.lower() in AUDIO_SUFFIXES else ".wav"
                    # Writers often give no path, or one path to every row.
                    is_new = named.stem and names.get(named.stem) is None
                    names.put(named.stem, None)
                    name = named.stem if is_new else f"{path.stem}-{number}"
                    # Any times say where in a longer recording this audio was cut from.
                    fields = {key: fields[key] for key in fields.keys() & {"id", "speaker", "text"}}
                    fields = {"id": name, **fields, "audio": reading.unpack(content, suffix)}
                yield fields, Origin(str(path), number)


def _cells(path: Path) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow.parquet
    except ImportError:
        way_out = "run `pip install 'snowfall-like[parquet]'`"
        raise InputError(f"reading Parquet needs pyarrow; {way_out}", path) from None
    try:
        with open(path, "rb") as stored:
            file = pyarrow.parquet.ParquetFile(stored, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            schema = file.schema_arrow
            columns = match_columns(schema.names)
            if "audio" in schema.names:  # beside it, a path is one on the uploader's machine
                columns["audio"] = "audio"
            if "audio" not in columns:
                message = f"none of its columns is audio ({', '.join(schema.names):.200})"
                raise InputError(f"{message}; name one `audio`", path)
            wanted = list(dict.fromkeys(columns.values()))
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=wanted, use_threads=False):
                for row in batch.to_pylist():
                    yield {field: row[name] for field, name in columns.items()}
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        message = f"cannot be read as Parquet ({error!s:.200}); download it again"
        raise InputError(message, path) from None
