"""The commands that run the whole job."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..capture.edits import load_edits_of_renders
from ..capture.loading import DEFAULT_SIZE
from ..capture.views import Views
from ..editing.harmonize.preferring import parse_preferred
from ..editors.three_way import SamplerSettings
from ..errors import MVEditError
from ..garden.scene import garden_views
from ..guidance.settings import GuidanceSettings, PaperSettings
from ..job import Artwork, Stopwatch, run_job
from ..output.description import is_splat
from ..plan import JobSettings, plan_job
from ..runtime.files import require_unused
from ..selection.hints import Hints, masks_as_hints
from ..splats.files import read_splat
from ..splats.finetuning import FinetuneSettings
from ..splats.gaussians import Gaussians
from ..splats.render.images import splat_views
from . import options as o
from .groups import grouped
from .loading import edits_in, load, photograph, terminal_host

_DEMO_STEPS = 1000


def demo(out: o.Out, prompt: o.Prompt = "make it snowy", seed: o.Seed = 0) -> dict[str, Any]:
    """Edit a generated garden with the practice editor. It needs no GPU and no large model."""
    require_unused(out)
    settings = JobSettings(
        prompt=prompt,
        model="practice",
        matcher="depth",
        seed=seed,
        base_steps=_DEMO_STEPS,
        compare=True,
    )
    timed, host = Stopwatch(), terminal_host()
    plan_job(settings, photos=None, has_splat=False).needs().require(host)
    with timed("loading"):
        views = garden_views(host)
    return {"out": str(out)} | run_job(views, settings, out, host, timed=timed)


@grouped
def edit(
    source: o.Source,
    out: o.Out,
    editor: o.ModelOptions,
    matching: o.MatchingOptions,
    guiding: o.GuidanceOptions,
    selection: o.SelectionOptions,
    fitting: o.SplatOptions,
    orbit: o.OrbitOptions,
    size: o.Size = DEFAULT_SIZE,
) -> dict[str, Any]:
    """Edit every view consistently, and fit the splat. --epochs 0 stops after the images."""
    require_unused(out)
    timed, host, is_bare = Stopwatch(), terminal_host(), is_splat(source)
    _require_fitting_options(editor, matching, selection)
    if is_bare and (fitting.splat or selection.masks):
        raise MVEditError(
            f"--splat and --masks go with a capture, and {source.name} is a splat. To mask it, "
            f"first make a capture of it: mvedit convert {source.name} DIR"
        )
    settings = _with_model(_settings(matching, fitting), editor, guiding, bool(matching.anchors))
    if is_bare:  # its views are renders of it, so its depth matches them exactly
        settings = replace(settings, matcher=settings.matcher or "depth")
    splat_file = source if is_bare else fitting.splat
    plan = plan_job(settings, photos=None, has_splat=bool(splat_file), selects=selection.selects)
    plan.needs().require(host)
    with timed("loading"):
        splat = read_splat(splat_file, host) if splat_file else None
        if splat is not None and is_bare:
            views = photograph(splat, source.name, size, orbit.settings(source, matching.max_views))
        else:
            views = load(source, size, fitting.splat, selection.masks, plan.needs_cameras)
        anchors = _anchors(matching.anchors, views, splat, size, editor.reroll)
        artwork = Artwork(anchors=anchors, hints=_hints(selection, views))
    return {"out": str(out)} | run_job(views, settings, out, host, splat, timed, artwork)


@grouped
def harmonize(
    capture: o.Capture,
    edited: o.Edited,
    out: o.Out,
    matching: o.MatchingOptions,
    selection: o.SelectionOptions,
    fitting: o.SplatOptions,
    size: o.Size = DEFAULT_SIZE,
    prefer: o.Prefer = "",
) -> dict[str, Any]:
    """Make views that were edited one by one agree, with no model, and fit the splat."""
    require_unused(out)
    timed, host, settings = Stopwatch(), terminal_host(), _settings(matching, fitting)
    _require_masks(selection)
    plan = plan_job(
        settings,
        photos=None,
        has_splat=bool(fitting.splat),
        selects=selection.selects,
        harmonizes=True,
    )
    plan.needs().require(host)
    with timed("loading"):
        splat = read_splat(fitting.splat, host) if fitting.splat else None
        views = load(capture, size, fitting.splat, selection.masks, plan.needs_cameras)
        artwork = Artwork(
            preferred=parse_preferred(prefer, views),
            hints=_hints(selection, views),
            anchors=_anchors(matching.anchors, views, splat, size),
            drafts=edits_in(edited, views.capture, size),
        )
    return {"out": str(out)} | run_job(views, settings, out, host, splat, timed, artwork)


def _require_fitting_options(
    editor: o.ModelOptions, matching: o.MatchingOptions, selection: o.SelectionOptions
) -> None:
    if editor.reroll and not (matching.anchors and editor.prompt.strip()):
        raise MVEditError("--reroll needs --anchors, such as an earlier output, and --prompt.")
    if editor.tries and matching.anchors:
        raise MVEditError("--tries cannot be used with --anchors, which already set the look.")
    _require_masks(selection)


def _require_masks(selection: o.SelectionOptions) -> None:
    if selection.carry and not selection.masks:
        raise MVEditError("--carry needs --masks.")


def _settings(matching: o.MatchingOptions, fitting: o.SplatOptions) -> JobSettings:
    """For a job with no model."""
    return JobSettings(
        model=None,
        matcher=matching.matcher,
        scene=matching.scene,
        max_views=matching.max_views,
        guidance=GuidanceSettings(consistency=matching.consistency, reshape=matching.reshape),
        base_steps=fitting.base_steps,
        finetune=FinetuneSettings(
            epochs=fitting.epochs, schedule=fitting.schedule, geometry=fitting.geometry
        ),
        sparse=fitting.sparse,
        full_size=fitting.full_size,
    )


def _with_model(
    settings: JobSettings, editor: o.ModelOptions, guiding: o.GuidanceOptions, has_anchors: bool
) -> JobSettings:
    """With anchors and no prompt, the views only follow the anchors."""
    return replace(
        settings,
        prompt=editor.prompt,
        model=None if has_anchors and not editor.prompt.strip() else editor.model,
        seed=editor.seed,
        tries=editor.tries,
        compare=guiding.compare,
        second_round=guiding.second_round,
        sampler=SamplerSettings(
            steps=1 if guiding.seed_steps else editor.steps,
            text_scale=editor.text_scale,
            image_scale=editor.image_scale,
        ),
        guidance=replace(
            settings.guidance,
            mode=guiding.guidance,
            neighbours=guiding.neighbours,
            refine=guiding.refine,
            paper=PaperSettings(patches=guiding.patches),
            seed_steps=guiding.seed_steps,
        ),
    )


def _anchors(
    folder: Path | None, views: Views, splat: Gaussians | None, size: int, reroll: str = ""
) -> Views | None:
    if folder is None:
        return None
    if views.capture or splat is None:
        edits = edits_in(folder, views.capture, size)
    else:
        host = terminal_host()
        edits = load_edits_of_renders(
            views, folder, host, lambda camera: splat_views(splat, [camera], host)[0]
        )
    return edits.among(views.without(views.numbers_of(reroll)))


def _hints(selection: o.SelectionOptions, views: Views) -> dict[str, Hints]:
    hints = masks_as_hints(views) if selection.carry else {}
    if selection.has_points:
        view = views.named(selection.on)
        hints[view.name] = Hints.parse(selection.click, selection.avoid, selection.box, view)
    return hints
