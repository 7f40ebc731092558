"""The container: tensors, a versioned description and a checksum of every byte."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

FORMAT = 2
KEY = "bayeskern"
BLANK = "0" * 64  # stands in for the checksum while that is worked out
LENGTH_BYTES = 8  # at the start of a file, which give the length of its header
MAX_HEADER = 100_000_000  # bytes; safetensors reads no longer one
TENSOR_ENTRY = 200  # bytes that the header allows for each tensor's name, shape and place
NODES = "nodes"  # the tensor that holds them as text, if the header cannot


def write(
    path: str | os.PathLike[str], nodes: list[Any], tensors: dict[str, Tensor], version: int = FORMAT
) -> None:
    """Whatever happens, `path` holds either its old content or all of the new."""
    path = Path(path).expanduser().resolve()
    content = _serialised(nodes, tensors, version)
    content = content.replace(BLANK.encode(), hashlib.sha256(content).hexdigest().encode(), 1)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as stream:
            with suppress(FileNotFoundError, PermissionError):  # a new file, or a disk without modes
                shutil.copymode(path, draft)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _serialised(nodes: list[Any], tensors: dict[str, Tensor], version: int) -> bytes:
    """The file's bytes, with a blank checksum."""
    if (room := MAX_HEADER - TENSOR_ENTRY * len(tensors)) < 0:
        raise ValueError(
            f"The model holds {len(tensors):,} separate arrays, and a file lists at most "
            f"{MAX_HEADER // TENSOR_ENTRY:,}. Use pickle."
        )
    outline = {"format": version, "sha256": BLANK}
    description = _json(outline | {"nodes": nodes})
    if len(_json(description)) > room:  # the header escapes it once more
        text = torch.frombuffer(bytearray(_json(nodes).encode()), dtype=torch.uint8)
        description, tensors = _json(outline), tensors | {NODES: text}
    return safetensors.torch.save(tensors, {KEY: description})


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def read(path: str | os.PathLike[str]) -> tuple[list[Any], dict[str, Tensor], int]:
    """The nodes, the tensors and the format's version."""
    content = Path(path).expanduser().read_bytes()
    try:
        length = int.from_bytes(content[:LENGTH_BYTES], "little")
        header = json.loads(content[LENGTH_BYTES : LENGTH_BYTES + length].decode())
        description = json.loads(header["__metadata__"][KEY])
        version, checksum = int(description["format"]), description["sha256"].encode()
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ValueError(
            f"{path} is damaged (cut short or altered), or bayeskern's save did not write it. Use another "
            "copy; a pickle opens with pickle or joblib."
        ) from None
    if version > FORMAT:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this bayeskern's {FORMAT}. "
            "Upgrade bayeskern."
        )
    if hashlib.sha256(content.replace(checksum, BLANK.encode(), 1)).hexdigest().encode() != checksum:
        raise ValueError(f"{path} is damaged (cut short or altered): its checksum fails. Use another copy.")
    try:
        tensors = safetensors.torch.load(content)
        if "nodes" not in description:
            description["nodes"] = json.loads(tensors.pop(NODES).numpy().tobytes())
        return description["nodes"], tensors, version
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}. Use another copy.") from None


@contextmanager
def making_sense() -> Iterator[None]:
    """Nodes can be nonsense under a correct checksum. That too is a `ValueError`."""
    try:
        yield
    except (TypeError, LookupError, AttributeError, RuntimeError, ArithmeticError, AssertionError) as error:
        raise ValueError(f"The file is damaged: its nodes make no sense ({error!r}).") from error
