"""Files of tensors and plain values. Reading one runs no code."""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .files import PathLike, read_file, write_file
from .limits import is_out_of_memory

T = TypeVar("T")


class RecordSchema:
    """The keys of a stored record, and the attribute that each one holds.

    Positional keys hold the attribute of the same name. When an attribute is renamed, its key
    becomes `stored_key="new_name"`, and the format stays the same.
    """

    def __init__(self, *keys: str, **renamed_attributes: str) -> None:
        self.attributes = {key: key for key in keys} | renamed_attributes

    def serialize(self, instance: Any) -> dict[str, Any]:
        """Return the attributes of `instance` by stored key, in the order of the schema."""
        return {key: getattr(instance, name) for key, name in self.attributes.items()}

    def deserialize(self, cls: Callable[..., T], record: dict[str, Any]) -> T:
        """Build `cls` from `record`. A key that an older format lacks takes its default."""
        return cls(**{self.attributes[key]: value for key, value in record.items()})


def save_tensors(value: Any, path: PathLike) -> None:
    # Through memory, as torch's writer turns a full disk or Ctrl-C into a RuntimeError.
    content = io.BytesIO()
    torch.save(value, content)
    write_file(path, content.getbuffer())


def save_record(record: dict[str, Any], path: PathLike, kind: str, version: int) -> None:
    save_tensors({"format": kind, "format_version": version, **record}, path)


def load_record(path: PathLike, kind: str, version: int, build: Callable[[dict[str, Any]], T]) -> T:
    file = io.BytesIO(read_file(path))
    try:
        # The archive has checksums, but torch does not look at them.
        if zipfile.ZipFile(file).testzip():
            raise zipfile.BadZipFile
        file.seek(0)
        record = torch.load(file, map_location="cpu", weights_only=True)
        if (other := record.pop("format")) != kind:
            raise ValueError(f"Its format is {other!r}.")
        if (found := record.pop("format_version")) <= version:
            return build(record)
    except Exception as error:  # There are a dozen types, by where the damage is.
        if is_out_of_memory(error):
            raise
        raise ValueError(f"{path} is damaged, or is not a file saved by {kind}.") from error
    raise ValueError(
        f"{path} has format version {found}, but this release reads up to {version}. "
        "Upgrade torch_geometric_sagman."
    )


def load_checkpoint(path: PathLike) -> dict[str, Any]:
    """Read a user's checkpoint. Objects in it, such as hyperparameters, are skipped unbuilt."""
    content = read_file(path)
    try:
        is_archive = zipfile.is_zipfile(io.BytesIO(content))
        find_classes = torch.serialization.get_unsafe_globals_in_checkpoint
        stand_ins: list[Any] = [
            (_SkippedDict if name.lower().endswith("dict") else _Skipped, name)
            for name in (find_classes(io.BytesIO(content)) if is_archive else [])
        ]
        with torch.serialization.safe_globals(stand_ins):
            found = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        if not isinstance(found, dict):
            raise pickle.UnpicklingError("It holds no dict.")
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(
            f"{path} holds no state dict that can be read without running code. "
            "If you trust it, load it yourself and pass the model."
        ) from error
    return found


class _Skipped:
    """Takes the place of a pickled class or function, and ignores what it is given."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


class _SkippedDict:
    """The same for a subclass of dict, as torch's unpickler fills only the standard ones."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()
