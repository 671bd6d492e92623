"""Digests, by which cached values are found."""

import hashlib
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .files import stamp

_ROW, _ROWS_AT_ONCE = 4096, 1024  # a row is in words of four bytes
_remembered = WeakIdKeyDictionary()


def sha256_of(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            state.update(block)
    return state.hexdigest()


def remembered_sha256(path: Path) -> str:
    """The file is read again only if it has changed."""
    return _sha256_at(path, stamp(path))


@lru_cache(2**16)
def _sha256_at(path: Path, version: object) -> str:
    return sha256_of(path)


def digest(*parts: object) -> str:
    """Hash arrays and tensors by value, files by content, and anything else by its repr.

    A tensor on a GPU is hashed there, so its digest is not that of its copy on the CPU.
    """
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            state.update(f"{part.dtype}{part.shape}".encode())
            flat = part.detach().contiguous()
            data = flat.as_strided((flat.numel(),), (1,)).view(torch.uint8)
            state.update((_row_hashes(data) if data.is_cuda else data).cpu().numpy().data)
        elif isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).ravel().data)
        else:
            state.update(f"{sha256_of(part) if isinstance(part, Path) else part!r}\0".encode())
    return state.hexdigest()[:32]


def remembered_digest(tensor: Tensor) -> str:
    """The tensor is hashed again only if it has changed."""
    if tensor.is_inference():  # torch does not count its changes
        return digest(tensor)
    version, found = _remembered.get(tensor) or (None, "")
    if version != tensor._version:
        _remembered[tensor] = tensor._version, (found := digest(tensor))
    return found


def _row_hashes(data: Tensor) -> Tensor:  # [bytes] -> [rows, 2] int64
    """Multilinear hashing: each row's dot products with two random vectors, modulo 2^64."""
    rows = F.pad(data, (0, 4 * _ROW - len(data) % (4 * _ROW))).view(torch.int32).view(-1, 1, _ROW)
    factors = _factors(data.device)
    return torch.cat([(part * factors).sum(2) for part in rows.split(_ROWS_AT_ONCE)])


@cache
def _factors(device: torch.device) -> Tensor:  # [2, _ROW] int64
    random = bytearray(hashlib.shake_128(b"mvedit").digest(2 * _ROW * 8))
    return torch.frombuffer(random, dtype=torch.int64).view(2, _ROW).to(device)
