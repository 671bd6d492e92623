"""The commands that run the whole job."""

from typing import Annotated, Any

from typer import Option

from ..capture.loading import DEFAULT_SIZE
from ..editors.ip2p import DEFAULT_MODEL
from ..editors.three_way import SamplerSettings
from ..errors import MVEditError
from ..files import require_unused, unquoted
from ..garden.scene import garden_views
from ..guidance.settings import GuidanceSettings, Mode, PaperSettings
from ..inspection import is_splat
from ..job import Artwork, JobSettings, Stopwatch, job_needs, run_job
from ..matching.roma import Scene
from ..selection.hints import Hints, masks_as_hints
from ..splats.files import read_splat
from ..splats.finetuning import FinetuneSettings, Geometry
from ..splats.orbit import OrbitSettings
from . import options as o

_DEMO_STEPS = 1000


def demo(out: o.Out, prompt: o.Prompt = "make it snowy", seed: o.Seed = 0) -> dict[str, Any]:
    """Edit a generated garden with the practice editor. It needs no GPU and no large model."""
    require_unused(out)
    settings = JobSettings(
        prompt, "practice", "depth", seed=seed, base_steps=_DEMO_STEPS, compare=True
    )
    timed, host = Stopwatch(), o.terminal_host()
    job_needs(settings).require(host)
    with timed("loading"):
        views = garden_views(host)
    return {"out": str(out)} | run_job(views, settings, out, host, timed=timed)


def edit(
    source: o.Source,
    out: o.Out,
    prompt: Annotated[
        str, Option(help="The instruction. Without one, views follow --anchors.")
    ] = "",
    splat: o.Splat = None,
    model: Annotated[
        str,
        Option(
            parser=unquoted, metavar="TEXT", help="practice, pix2pix-turbo, a path or a hub id."
        ),
    ] = DEFAULT_MODEL,
    guidance: Annotated[Mode, Option(help="How views are made to agree.")] = GuidanceSettings.mode,
    matcher: o.Matcher = None,
    size: o.Size = DEFAULT_SIZE,
    seed: o.Seed = JobSettings.seed,
    max_views: o.MaxViews = None,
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
    consistency: o.Consistency = GuidanceSettings.consistency,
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
    anchors: o.Anchors = None,
    reroll: Annotated[
        str,
        Option(metavar="VIEWS", help="Of --anchors, such as an earlier output: edit these anew."),
    ] = "",
    tries: Annotated[
        int, Option(min=0, max=64, help="Edit only the first key view, with so many seeds.")
    ] = 0,
    click: Annotated[
        str, Option(metavar="X,Y;...", help="Select what is here, in pixels or %.")
    ] = "",
    avoid: Annotated[str, Option(metavar="X,Y;...", help="Points that are no part of it.")] = "",
    box: Annotated[str, Option(metavar="L,T,R,B", help="Select what fills this box.")] = "",
    on: Annotated[str, Option(metavar="VIEW", help="The view of --click and --box.")] = "",
    carry: Annotated[bool, Option(help="Carry --masks to the photos that have none.")] = False,
    seed_steps: Annotated[
        int, Option(min=0, help="Run the model in one step, and optimise its seed so many times.")
    ] = GuidanceSettings.seed_steps,
    reshape: o.Reshape = GuidanceSettings.reshape,
    sparse: o.Sparse = None,
    full_size: o.FullSize = False,
) -> dict[str, Any]:
    """Edit every view consistently, and fit the splat. --epochs 0 stops after the images."""
    require_unused(out)
    timed, host, is_bare = Stopwatch(), o.terminal_host(), is_splat(source)
    has_model = bool(prompt.strip() or not anchors)
    if (reroll and not (anchors and has_model)) or (tries and anchors) or (carry and not masks):
        raise MVEditError(
            "--reroll needs --anchors and --prompt, --carry needs --masks, and --tries takes no "
            "--anchors."
        )
    paper = PaperSettings(patches=patches)
    settings = JobSettings(
        prompt, model if has_model else None,
        matcher or (JobSettings.matcher if has_model and not is_bare else "depth"),
        scene, seed, max_views, base_steps, compare,
        SamplerSettings(1 if seed_steps else steps, text_scale, image_scale),
        GuidanceSettings(guidance, neighbours, consistency, refine, paper, seed_steps, reshape),
        FinetuneSettings(epochs, schedule, _geometry(geometry, reshape)),
        sparse, tries, full_size,
    )  # fmt: skip
    job_needs(settings, selects=bool(click or avoid or box or carry)).require(host)
    with timed("loading"):
        if is_bare:
            if splat or masks:
                raise MVEditError(
                    f"--splat and --masks go with a capture, and {source.name} is a splat. To mask "
                    f"it, first make a capture of it: mvedit convert {source.name} DIR"
                )
            count, base = max_views or OrbitSettings.count, read_splat(source, host)
            orbit = o.orbit_of(source, count, placement, up, centre, radius, elevation)
            views = o.photograph(base, source.name, size, orbit)
        else:
            needs_cameras = bool(epochs or splat or settings.matcher == "depth")
            base = read_splat(splat, host) if splat else None
            views = o.load(source, size, splat, masks, needs_cameras)
        given = o.edits_in(anchors, views.capture, size) if anchors else None
        given = given and given.among(views.without(views.numbers_of(reroll)))
        hints = masks_as_hints(views) if carry else {}
        if click or avoid or box:
            view = views.named(on)
            hints[view.name] = Hints.parse(click, avoid, box, view)
    return {"out": str(out)} | run_job(
        views, settings, out, host, base, timed, Artwork(given, None, hints)
    )


def harmonize(
    capture: o.Capture,
    edited: o.Edited,
    out: o.Out,
    splat: o.Splat = None,
    matcher: o.Matcher = None,
    size: o.Size = DEFAULT_SIZE,
    epochs: o.Epochs = FinetuneSettings.epochs,
    max_views: o.MaxViews = None,
    masks: o.Masks = None,
    anchors: o.Anchors = None,
    consistency: o.Consistency = GuidanceSettings.consistency,
    reshape: o.Reshape = GuidanceSettings.reshape,
    geometry: o.Geometry = FinetuneSettings.geometry,
    base_steps: o.Steps = None,
    sparse: o.Sparse = None,
    full_size: o.FullSize = False,
) -> dict[str, Any]:
    """Make views that were edited one by one agree, with no model, and fit the splat."""
    require_unused(out)
    timed, host = Stopwatch(), o.terminal_host()
    settings = JobSettings(
        "", None, matcher or "depth", max_views=max_views, base_steps=base_steps,
        guidance=GuidanceSettings(consistency=consistency, reshape=reshape),
        finetune=FinetuneSettings(epochs, geometry=_geometry(geometry, reshape)),
        sparse=sparse, full_size=full_size,
    )  # fmt: skip
    job_needs(settings).require(host)
    with timed("loading"):
        base = read_splat(splat, host) if splat else None
        views = o.load(
            capture, size, splat, masks, bool(epochs or splat or settings.matcher == "depth")
        )
        given = o.edits_in(anchors, views.capture, size) if anchors else None
        artwork = Artwork(given, o.edits_in(edited, views.capture, size))
    return {"out": str(out)} | run_job(views, settings, out, host, base, timed, artwork)


def _geometry(chosen: Geometry, reshape: bool) -> Geometry:
    return "grow" if reshape and chosen == "auto" else chosen
