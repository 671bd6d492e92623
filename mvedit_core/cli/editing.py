"""The commands that run the whole job."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..capture.loading import DEFAULT_SIZE
from ..editors.three_way import SamplerSettings
from ..errors import MVEditError
from ..files import require_unused, unquoted
from ..garden.scene import garden_views
from ..guidance.settings import GuidanceSettings, Mode, PaperSettings
from ..inspection import is_splat
from ..job import JobSettings, MatcherName, Stopwatch, run_job
from ..limits import VIEWS
from ..matching.roma import Scene
from ..splats.files import read_splat
from ..splats.finetuning import FinetuneSettings
from ..splats.orbit import OrbitSettings, parse_vector
from ..splats.pictures import splat_views
from . import options as o

_DEMO_STEPS = 1000


def demo(out: o.Out, prompt: o.Prompt = "make it snowy", seed: o.Seed = 0) -> None:
    """Edit a generated garden with the practice editor. It needs no GPU and no large model."""
    require_unused(out)
    settings = JobSettings(
        prompt, "practice", "depth", seed=seed, base_steps=_DEMO_STEPS, compare=True
    )
    timed, host = Stopwatch(), o.terminal_host()
    with timed("loading"):
        views = garden_views(host)
    report = run_job(views, settings, out, host, timed=timed)
    typer.echo(json.dumps({"out": str(out), **report}, indent=2))


def edit(
    source: o.Source,
    prompt: o.Prompt,
    out: o.Out,
    splat: Annotated[
        Path | None,
        Option(parser=o.as_path, metavar="FILE", help="The capture's splat [default: train one]."),
    ] = None,
    model: Annotated[
        str,
        Option(parser=unquoted, metavar="TEXT", help='"practice", a path or a Hugging Face id.'),
    ] = JobSettings.model,
    guidance: Annotated[Mode, Option(help="How views are made to agree.")] = GuidanceSettings.mode,
    matcher: Annotated[
        MatcherName | None,
        Option(help="depth needs no weights [default: roma; depth for a splat with no capture]."),
    ] = None,
    size: o.Size = DEFAULT_SIZE,
    seed: o.Seed = JobSettings.seed,
    max_views: Annotated[
        int | None, Option(min=1, max=VIEWS.most, help="Edit only this many, spread out.")
    ] = None,
    masks: o.Masks = None,
    epochs: o.Epochs = FinetuneSettings.epochs,
    schedule: o.Schedule = FinetuneSettings.schedule,
    geometry: o.Geometry = FinetuneSettings.geometry,
    base_steps: o.Steps = None,
    scene: Annotated[Scene, Option(help="Which RoMa weights.")] = JobSettings.scene,
    compare: Annotated[bool, Option(help="Also edit each view alone, for the sheet.")] = False,
    steps: Annotated[int, Option(min=1, max=1000, help="Denoising steps.")] = SamplerSettings.steps,
    text_scale: Annotated[
        float, Option(min=0, help="Pull of the prompt.")
    ] = SamplerSettings.text_scale,
    image_scale: Annotated[
        float, Option(min=0, help="Pull of the photo.")
    ] = SamplerSettings.image_scale,
    consistency: Annotated[
        float, Option(min=0, max=1, help="From free to locked.")
    ] = GuidanceSettings.consistency,
    refine: Annotated[
        int, Option(min=0, help="Steps of LPIPS descent on each view.")
    ] = GuidanceSettings.refine,
    neighbours: Annotated[
        int, Option(min=1, help="Edited views that guide each.")
    ] = GuidanceSettings.neighbours,
    patches: Annotated[
        int, Option(min=0, help="LPIPS patches, for paper guidance.")
    ] = PaperSettings.patches,
    placement: o.Placement = OrbitSettings.placement,
    up: o.Up = "auto",
    centre: o.Centre = "auto",
    radius: o.Radius = None,
    elevation: o.Elevation = None,
) -> None:
    """Edit every view consistently, and fit the splat. --epochs 0 stops after the images."""
    require_unused(out)
    timed, host, is_bare = Stopwatch(), o.terminal_host(), is_splat(source)
    settings = JobSettings(
        prompt, model, matcher or ("depth" if is_bare else JobSettings.matcher), scene, seed,
        max_views, base_steps, compare, SamplerSettings(steps, text_scale, image_scale),
        GuidanceSettings(guidance, neighbours, consistency, refine, PaperSettings(patches=patches)),
        FinetuneSettings(epochs, schedule, geometry),
    )  # fmt: skip
    with timed("loading"):
        if is_bare:
            if splat or masks:
                raise MVEditError(
                    f"--splat and --masks go with a capture, and {source.name} is a splat. To mask "
                    f"it, first make a capture of it: mvedit convert {source.name} DIR"
                )
            count, base = max_views or OrbitSettings.count, read_splat(source, host)
            orbit = OrbitSettings(
                count, placement, parse_vector(up), parse_vector(centre), radius, elevation
            )
            views = splat_views(base, size, orbit, host)
        else:
            base, views = (
                read_splat(splat, host) if splat else None,
                o.load(source, size, splat, masks),
            )
    report = run_job(views, settings, out, host, base, timed)
    typer.echo(json.dumps({"out": str(out), **report}, indent=2))
