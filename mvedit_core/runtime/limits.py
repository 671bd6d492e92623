"""The largest inputs that are taken. Each is checked from a header, before the data is read."""

from dataclasses import dataclass

from ..errors import MVEditError


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    fix: str

    def check(self, count: int, owner: object) -> None:
        if count > self.most:
            raise MVEditError(f"{owner} is over the limit of {self.most:,} {self.unit}. {self.fix}")


VIEWS = Limit(5000, "views", "Use fewer photos.")
PIXELS = Limit(200_000_000, "pixels", "Scale the photos down.")
GAUSSIANS = Limit(30_000_000, "Gaussians or points", "Crop or simplify it.")
UNZIPPED = Limit(20_000_000_000, "bytes unpacked", "Unpack it yourself, and give the folder.")
FILES = Limit(100_000, "files", "Give the one capture alone.")
FRAMES = Limit(100_000, "frames", "Trim the video.")
TABLE = Limit(20_000_000, "bytes for a table or a workflow", "Is it the right file?")
CAMERA_FILE = Limit(20_000_000, "bytes for a list of cameras", "Is it the right file?")
