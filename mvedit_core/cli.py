"""The `mvedit` command. Results go to standard output, progress to standard error."""

import json
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .capture.loading import DEFAULT_SIZE, MIN_SIZE, load_views, read_capture
from .capture.pictures import save_picture
from .capture.transforms import write_transforms
from .capture.views import Views
from .editors.three_way import SamplerSettings
from .errors import MVEditError
from .files import require_unused, staged, unquoted
from .garden.scene import garden_views
from .guidance.settings import GuidanceSettings, Mode, PaperSettings
from .host import Host
from .inspection import describe, is_splat
from .job import JobSettings, MatcherName, Stopwatch, run_job
from .matching.roma import Scene
from .memory import is_out_of_memory
from .progress import TerminalProgress
from .splats import rasterisers
from .splats.files import read_splat, require_new_splat, write_splat
from .splats.training import EPOCHS, finetune_splat, train_splat

app = typer.Typer(
    help="Edit every photo of a scene consistently, and get the edited Gaussian splat.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_DEMO_STEPS = 1000


def _path(text: str) -> Path:
    return Path(unquoted(text)).expanduser().absolute()


Source = Annotated[Path, Argument(parser=_path, help="A capture or a splat file.")]
Capture = Annotated[Path, Argument(parser=_path, help="A capture's folder, zip or camera file.")]
Out = Annotated[Path, Option(parser=_path, metavar="PATH", help="Where to write; it must be new.")]
Size = Annotated[int, Option(min=MIN_SIZE, help="Cap on the long side, in pixels.")]
Seed = Annotated[int, Option(min=0, max=2**64 - 1, help="The same seed gives the same result.")]
Epochs = Annotated[int, Option(min=0, help="Passes over the views in fine-tuning.")]
Steps = Annotated[int | None, Option(min=1, help="Steps of splat training [default: to suit].")]
Prompt = Annotated[str, Option(help="The instruction.")]


def _host() -> Host:
    return Host(progress=TerminalProgress())


def _load(capture: Path, size: int) -> Views:
    stored = read_capture(capture, _host())
    for remark in stored.remarks():
        typer.echo(remark, err=True)
    return load_views(stored, _host(), size)


def _print(result: object) -> None:
    typer.echo(json.dumps(result, indent=2))


@app.command()
def demo(out: Out, prompt: Prompt = "make it snowy", seed: Seed = 0) -> None:
    """Edit a generated garden with the practice editor. It needs no GPU and no large model."""
    require_unused(out)
    settings = JobSettings(
        prompt, "practice", "depth", seed=seed, base_steps=_DEMO_STEPS, compare=True
    )
    timed = Stopwatch()
    with timed("loading"):
        views = garden_views(_host())
    _print({"out": str(out), **run_job(views, settings, out, _host(), timed=timed)})


@app.command()
def inspect(path: Source) -> None:
    """Describe a capture or a splat, as JSON."""
    _print(describe(path, _host()))


@app.command()
def convert(
    source: Source,
    out: Annotated[Path, Argument(parser=_path, help="A new folder, or a new splat file.")],
    size: Size = DEFAULT_SIZE,
) -> None:
    """Write a capture as undistorted pinhole views, or a splat in OUT's format."""
    if is_splat(source):
        require_new_splat(out)
        write_splat(read_splat(source), out)
    else:
        require_unused(out)
        views = _load(source, size)
        with staged(out) as draft:
            write_transforms(views, draft, TerminalProgress())
    typer.echo(out)


@app.command()
def train(capture: Capture, out: Out, size: Size = DEFAULT_SIZE, steps: Steps = None) -> None:
    """Train a splat from a capture's photos."""
    require_new_splat(out)
    write_splat(train_splat(_load(capture, size), _host(), steps), out)
    typer.echo(out)


@app.command()
def edit(
    capture: Capture,
    prompt: Prompt,
    out: Out,
    splat: Annotated[
        Path | None,
        Option(parser=_path, metavar="FILE", help="The scene's splat [default: train one]."),
    ] = None,
    model: Annotated[
        str,
        Option(parser=unquoted, metavar="TEXT", help='"practice", a path or a Hugging Face id.'),
    ] = JobSettings.model,
    guidance: Annotated[Mode, Option(help="How views are made to agree.")] = GuidanceSettings.mode,
    matcher: Annotated[MatcherName, Option(help="depth needs no weights.")] = JobSettings.matcher,
    size: Size = DEFAULT_SIZE,
    seed: Seed = JobSettings.seed,
    max_views: Annotated[int | None, Option(min=1, help="Edit only this many views.")] = None,
    epochs: Epochs = EPOCHS,
    base_steps: Steps = None,
    scene: Annotated[Scene, Option(help="Which RoMa weights.")] = JobSettings.scene,
    compare: Annotated[bool, Option(help="Also edit each view alone, for the sheet.")] = False,
    steps: Annotated[int, Option(min=1, max=1000, help="Denoising steps.")] = SamplerSettings.steps,
    text_scale: Annotated[
        float, Option(min=0, help="Pull of the prompt.")
    ] = SamplerSettings.text_scale,
    image_scale: Annotated[
        float, Option(min=0, help="Pull of the photo.")
    ] = SamplerSettings.image_scale,
    neighbours: Annotated[
        int, Option(min=1, help="Edited views that guide each.")
    ] = GuidanceSettings.neighbours,
    patches: Annotated[
        int, Option(min=0, help="LPIPS patches, for paper guidance.")
    ] = PaperSettings.patches,
) -> None:
    """Edit every view consistently, and fit the splat. --epochs 0 stops after the images."""
    require_unused(out)
    settings = JobSettings(
        prompt, model, matcher, scene, seed, max_views, base_steps, epochs, compare,
        SamplerSettings(steps, text_scale, image_scale),
        GuidanceSettings(guidance, neighbours, paper=PaperSettings(patches=patches)),
    )  # fmt: skip
    timed = Stopwatch()
    with timed("loading"):
        base, views = read_splat(splat) if splat else None, _load(capture, size)
    _print({"out": str(out), **run_job(views, settings, out, _host(), base, timed)})


@app.command()
def finetune(
    capture: Capture,
    splat: Annotated[Path, Option(parser=_path, metavar="FILE", help="The splat to start from.")],
    out: Out,
    size: Size = DEFAULT_SIZE,
    epochs: Epochs = EPOCHS,
) -> None:
    """Fit a splat to the views of a capture, such as an edit's output folder."""
    require_new_splat(out)
    write_splat(finetune_splat(read_splat(splat), _load(capture, size), _host(), epochs), out)
    typer.echo(out)


@app.command()
def render(
    splat: Annotated[Path, Argument(parser=_path, help="A splat file.")],
    capture: Capture,
    out: Out,
    size: Size = DEFAULT_SIZE,
) -> None:
    """Render a splat from each of a capture's cameras, on black."""
    require_unused(out)
    gaussians, views, host = read_splat(splat), _load(capture, size), _host()
    canvases = rasterisers.render(gaussians, views.cameras, host)
    with staged(out) as draft:
        for view in host.progress.track("Rendering", views.items):
            save_picture(next(canvases)[:3], draft / f"{view.stem}.png")
    typer.echo(out)


def main() -> None:
    logger = logging.getLogger("mvedit")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        app()
    except (MVEditError, OSError) as error:
        sys.exit(f"Error: {error}")
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        sys.exit("Error: Out of memory. Lower --size, or use a splat with fewer Gaussians.")
