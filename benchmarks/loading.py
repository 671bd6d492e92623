"""Loading and undistorting 12-megapixel photos, beside Pillow's plain decode and resize."""

import json
import resource
import tempfile
from pathlib import Path

import skimage.data
import typer
from common import row, timed
from PIL import Image
from spots import transforms

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.host import Host
from mvedit_core.runtime.cache import Store

SIZE = (4000, 3000)


def main(count: int = 1000) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, names = Path(name, "capture"), [f"{number}.jpg" for number in range(count)]
        folder.mkdir()
        photo = Image.fromarray(skimage.data.astronaut()).resize(SIZE)
        grain = Image.effect_noise(SIZE, 60).convert("RGB")
        Image.blend(photo, grain, 0.1).save(sample := Path(name, "sample.jpg"), quality=92)
        for file in names:  # bytes after the picture make each file differ
            (folder / file).write_bytes(sample.read_bytes() + file.encode())

        def plainly() -> None:
            for file in names[:20]:
                Image.open(folder / file).resize((512, 384), Image.Resampling.LANCZOS)

        def load(host: Host) -> None:
            load_views(read_capture(folder), host)

        print(f"Each photo has {sample.stat().st_size / 1e6:.1f} MB.")
        plain = timed(plainly)[1] / 20
        row("Photos", "Seconds", "ms a photo", "Ratio to Pillow", "Again, s", "Peak, GB")
        for part in (count // 10, count // 3, count):
            document = transforms(names[:part], camera_model="OPENCV", k1=0.05)
            (folder / "transforms.json").write_text(json.dumps(document))
            host = Host(store=Store(Path(name, f"cache-{part}")))
            first, again = timed(load, host)[1], timed(load, host)[1]
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            row(part, first, 1000 * first / part, plain * part / first, again, peak)


if __name__ == "__main__":
    typer.run(main)
