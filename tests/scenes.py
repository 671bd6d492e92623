"""Measuring and altering the scenes of the tests."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from mvedit_core.evaluation import warp_psnr
from mvedit_core.evaluation.pixels import SURE
from mvedit_core.garden.scene import exact_depth, exact_match
from mvedit_core.host import Host
from mvedit_core.imaging.operations import pixel_centres, psnr, sample
from mvedit_core.splats.render.rasterisers import render

CPU = Host(torch.device("cpu"))


def mean_psnr(splat, views):
    canvases = render(splat, views.cameras, CPU)
    return fmean(psnr((next(canvases)[:3] - view.image()) ** 2) for view in views)


def repainted(views, host, paint):
    """`paint` takes a view and gives its new picture."""
    scratch = host.scratch()
    return replace(
        views, items=tuple(v.with_image(paint(v), scratch) for v in views), unedited=views
    )


def similarity(degrees, scale, shift):
    frame = np.eye(4)
    frame[:3, :3] = scale * Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    frame[:3, 3] = shift
    return frame


def transformed(g, frame):
    """As a splat editor does it, for the base colours."""
    scale = np.cbrt(np.linalg.det(frame))
    turns = Rotation.from_matrix(frame[:3, :3] / scale) * Rotation.from_quat(g.quats.roll(-1, 1))
    return replace(
        g,
        means=(
            g.means.double() @ torch.tensor(frame[:3, :3]).T + torch.tensor(frame[:3, 3])
        ).float(),
        quats=torch.tensor(turns.as_quat()).roll(1, 1).float(),
        log_scales=g.log_scales + math.log(scale),
        sh_rest=g.sh_rest[:, :0],
    )


def cropped(g, radius):
    keep = g.means[:, [0, 2]].norm(dim=1) < radius
    return g.map(lambda value: value[keep])


def near_the_cottage(view):
    """[1, H, W]"""
    points = view.camera.unproject(exact_depth(view.camera))
    return (points[..., [0, 2]].norm(dim=-1) < 1.2)[None].float()


def near(view, place, radius):
    """[1, H, W]: 1 where the view shows a point within `radius` of that place in the garden."""
    points = view.camera.unproject(exact_depth(view.camera))
    return ((points - torch.as_tensor(place)).norm(dim=-1) < radius)[None].float()


def agreement(sets, views):
    """Each set's warp PSNR between views that follow each other, by the garden's exact matches."""
    pairs = [(a, a + 1, exact_match(*views.cameras[a : a + 2])) for a in range(len(views) - 1)]
    return warp_psnr(sets, pairs)


def as_views(views, images, host):
    """The views with these pictures, as they are."""
    found = dict(zip(views, images, strict=True))
    return repainted(views, host, found.get)


def truly_painted(stroke, painted, camera):
    """[1, H, W]: the pixels of a camera that see a point under a stroke on the `painted` one."""
    fine = painted.resized(4 * painted.width, 4 * painted.height)
    under = stroke[0].repeat_interleave(4, 0).repeat_interleave(4, 1) > 0
    pixels, depths = camera.project(fine.unproject(exact_depth(fine))[under])
    large = camera.resized(4 * camera.width, 4 * camera.height)
    x, y = (4 * pixels).long().T
    inside = (pixels.amin(1) >= 0) & (x < large.width) & (y < large.height)
    x, y, depths = x[inside], y[inside], depths[inside]
    seen = (exact_depth(large)[y, x] / depths - 1).abs() < 0.01
    truth = torch.zeros(1, camera.height, camera.width)
    truth[0, y[seen] // 4, x[seen] // 4] = 1
    return truth


def share_painted(photo, edit, colour):
    """[1, H, W]: how far each pixel has gone toward the colour."""
    towards = colour - photo.image()
    return ((edit.image() - photo.image()) * towards).sum(0, keepdim=True) / towards.square().sum(0)


def match_errors(matches, pairs):
    """In the garden: each confident match's error in pixels, and their share of the true ones."""
    errors, found, true = [], 0, 0
    for a, b in pairs:
        here, there = matches.views[a].camera, matches.views[b].camera
        match, truth = matches.between(a, b), exact_match(here, there)
        half = torch.tensor([there.width, there.height]) / 2
        errors.append(
            ((match.warp_ab - truth.warp_ab) * half).norm(dim=-1)[match.confidence > SURE]
        )
        found += int(((match.confidence > SURE) & (truth.confidence > 0)).sum())
        true += int((truth.confidence > 0).sum())
    return torch.cat(errors), found / true


def round_trips(matches, pairs):
    """How far each matched pixel is from its start after going to the other view and back."""
    misses = []
    for a, b in pairs:
        out, back, camera = matches.between(a, b), matches.between(b, a), matches.views[a].camera
        ends = sample(back.warp_ab.movedim(-1, 0), out.warp_ab).movedim(0, -1)
        ends = (ends + 1) / 2 * torch.tensor([camera.width, camera.height])
        miss = (ends - pixel_centres(camera.width, camera.height)).norm(dim=-1)
        misses.append(miss[out.confidence > 0])
    return torch.cat(misses)
