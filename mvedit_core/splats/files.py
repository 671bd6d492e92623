"""Reading and writing splats, in the format that a file's name gives."""

from pathlib import Path

from ..capture.formats.ply import open_ply
from ..errors import MVEditError, parsing
from ..host import Host
from ..runtime.files import require_unused, staged
from .formats import compressed_ply, dot_splat, ply, spz
from .gaussians import Gaussians
from .upright import Y_DOWN, Y_UP, Vector

_WRITERS = {
    "ply": ply.write,
    "compressed.ply": compressed_ply.write,
    "splat": dot_splat.write,
    "spz": spz.write,
}
FORMATS = tuple(_WRITERS)


def format_of(path: Path) -> str:
    if fitting := [name for name in FORMATS if path.name.lower().endswith(f".{name}")]:
        return max(fitting, key=len)
    raise MVEditError(
        f"{path.name} is not in a supported splat format: .{', .'.join(FORMATS)}. "
        "PlayCanvas's splat-transform converts to and from the others."
    )


def usual_up(kind: str) -> Vector:
    """Which way is up in most files of a format."""
    return Y_UP if kind == "spz" else Y_DOWN


def require_new_splat(path: Path) -> None:
    """Check, before the work, that a splat can be written here."""
    format_of(path)
    if path.is_dir():
        raise MVEditError(f"{path} is a folder. Give the name of a new file.")
    require_unused(path)


def read_stored_splat(path: Path, host: Host) -> Gaussians:
    """Every Gaussian of the file, with those that cannot be rendered last."""
    kind = format_of(path)

    def read() -> Gaussians:
        with parsing(path):
            if kind == "spz":
                return spz.read(path, host.temporary_folder)
            if kind == "splat":
                return dot_splat.read(path)
            with open_ply(path) as tables:
                if "chunk" in tables:
                    return compressed_ply.decode(tables)
                return ply.decode(tables["vertex"], path)

    return host.progress.wait_for(read)


def read_splat(path: Path, host: Host | None = None) -> Gaussians:
    """Gaussians that cannot be rendered are dropped, and counted in the log."""
    return read_stored_splat(path, host or Host()).cleaned(path.name)


def read_counted_splat(path: Path, host: Host) -> tuple[Gaussians, str]:
    """The splat, and a sentence that says what the file holds."""
    stored = read_stored_splat(path, host)
    splat = stored.cleaned(path.name)
    summary = f"{len(splat):,} Gaussians, SH degree {splat.sh_degree}."
    if dropped := len(stored) - len(splat):
        summary += f" Dropped {dropped:,} that cannot be rendered."
    return splat, summary


def write_splat(gaussians: Gaussians, path: Path) -> None:
    """Never over another file. Only .ply keeps every value; the others are quantised."""
    require_new_splat(path)
    with staged(path) as draft:
        _WRITERS[format_of(path)](gaussians.map(lambda value: value.detach().cpu()), draft)
