"""The arguments and options that commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..capture.loading import MIN_SIZE
from ..editors.ip2p import DEFAULT_MODEL
from ..editors.three_way import SamplerSettings
from ..errors import MVEditError
from ..guidance.settings import GuidanceSettings, Mode, PaperSettings
from ..matching.choosing import MatcherName
from ..matching.roma import Scene
from ..plan import JobSettings
from ..runtime.files import unquoted
from ..runtime.limits import VIEWS
from ..splats.files import format_of, usual_up
from ..splats.finetuning import FinetuneSettings, ScheduleName
from ..splats.optim.refitting import Geometry as GeometryName
from ..splats.orbit import CameraPlacement, OrbitSettings, parse_vector


def as_path(text: str) -> Path:
    return Path(unquoted(text)).expanduser().absolute()


def existing(text: str) -> Path:
    """So that a typing mistake is reported before the work, and not in the middle of it."""
    if not (path := as_path(text)).exists():
        raise MVEditError(f"{path} does not exist.")
    return path


def _folder(text: str) -> object:
    return Option(parser=existing, metavar="DIR", help=text)


Source = Annotated[Path, Argument(parser=existing, help="A capture or a splat file.")]
Capture = Annotated[Path, Argument(parser=existing, help="A folder, zip, camera file or video.")]
Out = Annotated[
    Path,
    Option(parser=as_path, metavar="PATH", help="Where to save: a new name, or an empty folder."),
]
Size = Annotated[
    int, Option(min=MIN_SIZE, max=16384, help="Shrink the photos to this long side, in pixels.")
]
Seed = Annotated[int, Option(min=0, max=2**64 - 1, help="The same seed gives the same result.")]
Steps = Annotated[
    int | None, Option(min=1, help="Steps of splat training [default: chosen for this machine].")
]
Prompt = Annotated[str, Option(help='The instruction, such as "make it snowy".')]
Masks = Annotated[Path | None, _folder("Masks named like the photos. White marks what to edit.")]
_EDITS = _folder("Edited images named like the photos, or an output folder.")
Edited = Annotated[Path, _EDITS]
MaybeEdited = Annotated[Path | None, _EDITS]
Anchors = Annotated[Path | None, _folder("Finished views. The other views are made to match them.")]
Prefer = Annotated[
    str,
    Option(metavar="VIEW:L,T,R,B;...", help="Take what is in this box from this view's edit."),
]
Splat = Annotated[
    Path | None,
    Option(parser=existing, metavar="FILE", help="The capture's splat [default: train one]."),
]
Sparse = Annotated[
    bool | None,
    Option(help="Train a new splat, with views made between the photos [default: up to 6 photos]."),
]
Epochs = Annotated[
    int, Option(min=0, help="The most passes over the views in fine-tuning. 0 makes no splat.")
]
Schedule = Annotated[
    ScheduleName, Option(help="fast changes the colours first and stops early. paper runs in full.")
]
Geometry = Annotated[GeometryName, Option(help="Whether Gaussians may move, or be added.")]


@dataclass(frozen=True)
class ModelOptions:
    """The edit model"""

    prompt: Annotated[
        str, Option(help="The instruction. Without one, the views follow --anchors.")
    ] = ""
    model: Annotated[
        str,
        Option(
            parser=unquoted,
            metavar="TEXT",
            help="practice, pix2pix-turbo, a folder, a checkpoint file or a Hugging Face id.",
        ),
    ] = DEFAULT_MODEL
    seed: Seed = JobSettings.seed
    tries: Annotated[
        int,
        Option(min=0, max=64, help="Preview this many seeds on one view. 0 runs the full edit."),
    ] = 0
    steps: Annotated[int, Option(min=1, max=1000, help="Denoising steps.")] = SamplerSettings.steps
    text_scale: Annotated[float, Option(min=0, help="Higher values follow the prompt more.")] = (
        SamplerSettings.text_scale
    )
    image_scale: Annotated[float, Option(min=0, help="Higher values keep more of the photo.")] = (
        SamplerSettings.image_scale
    )
    reroll: Annotated[
        str, Option(metavar="VIEWS", help="Edit these views of --anchors again, such as 3,10-12.")
    ] = ""


@dataclass(frozen=True)
class MatchingOptions:
    """Making the views agree"""

    matcher: Annotated[
        MatcherName | None,
        Option(help="depth and flow need no download [default: roma with a model, else depth]."),
    ] = None
    scene: Annotated[Scene, Option(help="Which RoMa weights to use.")] = JobSettings.scene
    consistency: Annotated[
        float, Option(min=0, max=1, help="0 leaves each view alone. 1 makes the views agree fully.")
    ] = GuidanceSettings.consistency
    reshape: Annotated[
        bool, Option(help="For edits that add new shapes. The splat gets Gaussians for them.")
    ] = GuidanceSettings.reshape
    anchors: Anchors = None
    max_views: Annotated[
        int | None, Option(min=1, max=VIEWS.most, help="Edit only this many views, spread out.")
    ] = None


@dataclass(frozen=True)
class GuidanceOptions:
    """Guiding the model"""

    guidance: Annotated[
        Mode, Option(help="fast is ours, paper is the published method, off edits each view alone.")
    ] = GuidanceSettings.mode
    neighbours: Annotated[int, Option(min=1, help="How many edited views guide each view.")] = (
        GuidanceSettings.neighbours
    )
    refine: Annotated[
        int, Option(min=0, help="Extra optimisation steps on each view, with LPIPS.")
    ] = GuidanceSettings.refine
    patches: Annotated[int, Option(min=0, help="LPIPS patches, for paper guidance.")] = (
        PaperSettings.patches
    )
    seed_steps: Annotated[
        int, Option(min=0, help="Run the model in one step, and optimise its seed this many times.")
    ] = GuidanceSettings.seed_steps
    second_round: Annotated[
        bool, Option(help="Let the model clean renders of the edited splat, and fit it again.")
    ] = JobSettings.second_round
    compare: Annotated[
        bool, Option(help="Also edit each view alone, to compare on the contact sheet.")
    ] = False


@dataclass(frozen=True)
class SelectionOptions:
    """Editing only a part"""

    masks: Masks = None
    carry: Annotated[bool, Option(help="Carry --masks over to the photos that have none.")] = False
    click: Annotated[
        str, Option(metavar="X,Y;...", help="Select the object at this point, in pixels or %.")
    ] = ""
    avoid: Annotated[str, Option(metavar="X,Y;...", help="Points that are not on the object.")] = ""
    box: Annotated[str, Option(metavar="L,T,R,B", help="Select the object in this box.")] = ""
    on: Annotated[str, Option(metavar="VIEW", help="The view that --click and --box are on.")] = ""

    @property
    def has_points(self) -> bool:
        return bool(self.click or self.avoid or self.box)

    @property
    def selects(self) -> bool:
        """Whether a selection is to be carried to other views."""
        return self.has_points or self.carry


@dataclass(frozen=True)
class SplatOptions:
    """The splat and the output"""

    splat: Splat = None
    base_steps: Steps = None
    epochs: Epochs = FinetuneSettings.epochs
    schedule: Schedule = FinetuneSettings.schedule
    geometry: Geometry = FinetuneSettings.geometry
    sparse: Sparse = None
    full_size: Annotated[bool, Option(help="Save the views at the photos' own resolution.")] = False


@dataclass(frozen=True)
class OrbitOptions:
    """Photographing a splat that has no photos"""

    up: Annotated[str, Option(metavar="X,Y,Z", help="Which way is up, such as -y.")] = "auto"
    placement: Annotated[
        CameraPlacement, Option(help="Cameras around an object, or inside a room.")
    ] = OrbitSettings.placement
    centre: Annotated[str, Option(metavar="X,Y,Z", help="The point that they look at.")] = "auto"
    radius: Annotated[float | None, Option(help="Their distance from that point.")] = None
    elevation: Annotated[
        float | None, Option(help="Put them on one ring, this many degrees high.")
    ] = None

    def settings(self, source: Path, count: int | None = None) -> OrbitSettings:
        return OrbitSettings(
            count=count or OrbitSettings.count,
            placement=self.placement,
            up=parse_vector(self.up),
            centre=parse_vector(self.centre),
            radius=self.radius,
            elevation=self.elevation,
            usual_up=usual_up(format_of(source)),
        )
