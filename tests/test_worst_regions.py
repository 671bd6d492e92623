"""Finding the worst regions of a result, and showing them on the contact sheet."""

import json
from dataclasses import replace

import pytest
import torch
from PIL import Image
from scenes import cropped, near, repainted

from mvedit_core.capture.layers import Layers
from mvedit_core.capture.views import View, Views
from mvedit_core.evaluation.charts import plot
from mvedit_core.evaluation.error_maps import MatchComparison, SplatComparison, compared_pairs
from mvedit_core.evaluation.regions import worst_regions
from mvedit_core.garden.scene import exact_depth, photograph
from mvedit_core.imaging.operations import from_pil
from mvedit_core.job import Artwork, run_job
from mvedit_core.output import lettering
from mvedit_core.output.folder import write_results
from mvedit_core.output.showcase import table
from mvedit_core.plan import JobSettings
from mvedit_core.splats.finetuning import FinetuneSettings

MAGENTA = torch.tensor([1.0, 0, 1])[:, None, None]


def stained(views, host, faults):
    """`faults` has, by view, the x and y of a square stain, and how opaque it is."""

    def paint(view):
        image = view.image()
        if fault := faults.get(views.items.index(view)):
            x, y, opacity = fault
            image[:, y - 5 : y + 5, x - 5 : x + 5].lerp_(MAGENTA, opacity)
        return image

    return repainted(views, host, paint)


def holds(box, x, y):
    left, top, right, bottom = box
    return left < x < right and top < y < bottom


@pytest.fixture(params=["splat", "matches"])
def find(request, garden, garden_splat, garden_matches, host):
    def regions_of(edited):
        if request.param == "splat":
            comparison = SplatComparison(garden_splat, garden.cameras, garden, edited, host)
        else:
            pairs = compared_pairs(garden_matches)
            comparison = MatchComparison(garden_matches, pairs, edited, host)
        return worst_regions(comparison, garden.cameras)

    return regions_of


@pytest.mark.parametrize("view", [0, 5, 10])
def test_a_fault_in_one_view_is_the_worst_region(find, garden, host, view):
    worst, second, _ = find(stained(garden, host, {view: (70, 70, 0.5)}))
    assert worst.view == view
    assert holds(worst.box, 70, 70)
    assert worst.score > 1.5 * second.score


def test_one_place_in_several_views_is_named_once(find, garden, host):
    camera = garden[2].camera
    place = camera.unproject(exact_depth(camera))[82, 64]
    faint = stained(garden, host, {10: (40, 76, 0.5)})

    def paint(view):
        opacity = 1.0 if view in (faint[1], faint[3]) else 0.0
        return view.image().lerp(MAGENTA, opacity * near(view, place, 0.4))

    edited = repainted(faint, host, paint)
    assert all((edited[n].image() != garden[n].image()).any(0).sum() > 80 for n in (1, 3))
    first, second, _ = find(edited)
    assert first.view in (1, 3)
    assert second.view == 10
    assert holds(second.box, 40, 76)


def test_a_view_that_is_wrong_all_over_is_the_worst_and_is_named_once(find, garden, host):
    edited = repainted(garden, host, lambda v: 1 - v.image() if v is garden[4] else v.image())
    first, *others = (region.view for region in find(edited))
    assert first == 4
    assert len(others) == 2
    assert 4 not in others


def test_texture_that_the_photo_has_too_does_not_hide_a_fainter_fault(garden, garden_splat, host):
    def with_foliage(view):
        image = view.image()
        if view is garden[3]:
            noise = torch.rand(1, 24, 24, generator=torch.Generator().manual_seed(0))
            image[:, 60:84, 20:44] += 0.8 * (noise - 0.5)
        return image

    photos = repainted(garden, host, with_foliage)
    edited = stained(photos, host, {9: (70, 70, 0.3)})
    comparison = SplatComparison(garden_splat, garden.cameras, photos, edited, host)
    assert (
        comparison.maps[3].error[16:20, 6:10].mean() > comparison.maps[9].error[16:20, 16:20].mean()
    )
    assert worst_regions(comparison, garden.cameras)[0].view == 9


def test_what_the_splat_lacks_and_what_is_masked_out_do_not_win(garden, garden_splat, host):
    edited = stained(garden, host, {2: (64, 48, 1.0), 7: (64, 48, 0.6)})
    valid = torch.ones(1, 96, 128)
    valid[:, 40:56, 56:72] = 0
    masked = edited[2].with_layers(replace(edited[2].layers(), valid=valid), host.scratch())
    edited = replace(edited, items=(*edited.items[:2], masked, *edited.items[3:]))
    island = cropped(garden_splat, 1.8)
    comparison = SplatComparison(island, garden.cameras, garden, edited, host, original=island)
    worst = worst_regions(comparison, garden.cameras)[0]
    assert worst.view == 7
    assert holds(worst.box, 64, 48)


def test_views_of_different_and_tiny_sizes_get_boxes_inside_them(garden, garden_splat, host):
    scratch, sizes = host.scratch(), [(20, 15), (300, 9), (40, 130)]
    items = []
    for view, size in zip(garden.items[::6], sizes, strict=True):
        camera = view.camera.cropped_to(*size)
        items.append(View.from_layers(view.name, camera, Layers(photograph(camera)), scratch))
    views = Views(tuple(items))
    regions = worst_regions(
        SplatComparison(garden_splat, views.cameras, views, views, host), views.cameras
    )
    assert len(regions) == 3
    for region in regions:
        (left, top, right, bottom), (width, height) = region.box, sizes[region.view]
        assert 0 <= left < right <= width
        assert 0 <= top < bottom <= height


def test_there_is_no_region_where_nothing_can_be_compared(garden, garden_matches, host):
    assert worst_regions(MatchComparison(garden_matches, [], garden, host), garden.cameras) == []


@pytest.mark.parametrize("has_splat", [True, False])
def test_the_sheet_enlarges_the_region_that_the_report_names(
    garden, garden_splat, garden_matches, host, tmp_path, has_splat
):
    sets = {"unedited": garden, "edited": stained(garden, host, {6: (70, 70, 1.0)})}
    splat = garden_splat if has_splat else None
    found = write_results(
        sets, splat, garden.cameras, tmp_path, host, False, matches=garden_matches
    )
    worst, _, _ = json.loads(json.dumps(found))["worst_regions"]
    assert (worst["view"], worst["view_size"]) == (garden[6].name, [128, 96])
    assert holds(worst["box"], 70, 70)
    sheet = from_pil(Image.open(tmp_path / "sheet.jpg"))
    is_stain = (sheet - MAGENTA).abs().amax(0) < 0.15
    where, before, after, *others = (int(part.sum()) for part in is_stain.split(260, dim=1))
    assert after > 10 * where > 0
    assert before == sum(others) == 0


def test_a_job_with_no_fine_tuning_reports_three_regions(garden, garden_splat, host, tmp_path):
    photos = garden.subset([0, 1, 2, 3])
    drafts = repainted(photos, host, lambda view: view.image().roll(1, 0))
    settings = JobSettings(model=None, finetune=FinetuneSettings(epochs=0))
    run_job(photos, settings, tmp_path, host, garden_splat, artwork=Artwork(drafts=drafts))
    regions = json.loads((tmp_path / "report.json").read_text())["worst_regions"]
    scores = [region["score"] for region in regions]
    assert len(scores) == 3
    assert scores == sorted(scores, reverse=True)


NAMES = [
    ("кот.png", "дом.png"),
    ("熊.png", "猫.png"),
    ("곰.png", "새.png"),
    ("قط.png", "دب.png"),
    ("क.png", "ख.png"),
    ("a\n\udcff" + "long/" * 60 + "1.png", "a\n\udcff" + "long/" * 60 + "2.png"),
]


@pytest.mark.parametrize("names", NAMES, ids=range(len(NAMES)))
def test_names_in_any_script_can_be_told_apart_and_stay_in_their_column(names):
    rows = {"Row": [torch.zeros(3, 8, 8)] * 2}
    a, b, blank = (from_pil(table(rows, [name, ""])) for name in (*names, ""))
    assert not torch.equal(a, b)
    assert torch.equal(a[..., 262:], blank[..., 262:])


@pytest.mark.filterwarnings("error:Glyph")
def test_a_letter_that_no_font_has_is_written_as_its_code(monkeypatch):
    monkeypatch.setattr(lettering, "_SYSTEM_FONTS", ("no such font.ttf",))
    assert lettering.legible("кафе\u0301 e\u0301 熊", 13)[0] == "кафе\u0301 é [718A]"
    plot([{"name": "熊.png", "warp_psnr": 20, "unedited_warp_psnr": 30}])
