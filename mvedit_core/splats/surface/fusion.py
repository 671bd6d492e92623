"""Fusing depth maps into one surface, which is the same from every camera.

A splat's own depth is that of its Gaussians' centres. It is rough, and differs from view to view.
The depth maps of some reference views are corrected against the photos, and fused into a truncated
signed distance function (Curless and Levoy 1996). That function is evaluated only along the rays
that need it. No volume stores it, so an unbounded scene costs no more than an object.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...capture.camera import Camera
from ...capture.views import View, Views
from ...host import Host
from ...imaging.operations import resize, tensor_like
from ...runtime.cache import Tensors
from ...runtime.digests import digest
from ..gaussians import Gaussians
from ..render.rasterisers import own_rasteriser
from .depth_maps import JUMP, inverted, near_edge, smoothed, subsampled, upsampled
from .stereo import DepthImage, refined_depth

_REFERENCES, _VIEWS_A_REFERENCE = 32, 8  # the least number of references, and how it grows
REFERENCE_SIDE = 256
_PARTNERS = 4  # photos against which a reference's depth is corrected
_ROUGHNESS = (1, 2)  # the reaches of the blur that takes single Gaussians out of a depth map
_GRID_SIDE = 128  # rays are moved on a grid of this size, and the result is interpolated
_NEAREST = 24  # references that are asked about one view
_PROBE_STRIDE = 37  # one ray in so many is used to choose them
_TRUNCATION = 0.03  # of the depth. A surface that is further off is another surface
_NEWTON_STEPS = 2
_LEAST_SLOPE = 0.3  # a ray that grazes the surface moves no further than one at about 70 degrees
_LEAST_SPREAD = 1e-4  # of the depth. Even a single reference is no surer than this


@dataclass(frozen=True)
class SurfaceMap:
    """The surface as one camera sees it."""

    depth: Tensor  # [H, W]; 0 where nothing is seen
    # [H, W], as a share of the depth: how far the references disagree, over how many there are.
    uncertainty: Tensor


class Surface:
    def __init__(self, splat: Gaussians, photos: Views, host: Host) -> None:
        """`photos` show the splat, and have their cameras in its frame."""
        self.splat, self.host, self.rasteriser = splat, host, own_rasteriser(host)
        self.references = photos.covering(max(_REFERENCES, len(photos) // _VIEWS_A_REFERENCE))
        self.key = digest("surface", splat.key, *(view.key for view in self.references))
        self._on_device: Gaussians | None = None

    def release(self) -> None:
        """Give the device's memory back."""
        self._on_device = None

    @torch.no_grad()
    def seen_by(self, camera: Camera) -> SurfaceMap:
        """The outlines are the splat's own, at the camera's full resolution."""
        rough, grid = self.rough_depth(camera), camera.capped(_GRID_SIDE)
        start = smoothed(subsampled(rough, grid), (1,))
        fused = self._on_surface(grid, start)
        depth = upsampled(fused.depth, start, rough)
        uncertainty = resize(fused.uncertainty[None], camera.width, camera.height)[0]
        return SurfaceMap(depth, uncertainty.masked_fill(near_edge(depth, 1), JUMP))

    def rough_depth(self, camera: Camera) -> Tensor:  # [H, W]
        self.host.progress.poll()
        if self._on_device is None:
            self._on_device = self.splat.to(self.rasteriser.device)
        return self.rasteriser.depth(self._on_device, camera).to(self.host.pixel_device)

    def _depth_image(self, view: View) -> DepthImage:
        camera = view.camera.capped(REFERENCE_SIDE)
        depth = smoothed(self.rough_depth(camera), _ROUGHNESS)
        grey = resize(view.pixels().mean(0, keepdim=True), camera.width, camera.height)
        return DepthImage(camera, grey, depth)

    def _fuse(self) -> Tensors:
        """Each reference's projection [K, 3, 4] and tangent planes [K, 4, side, side]."""
        images, projections, planes = list(map(self._depth_image, self.references)), [], []
        nearest = self.references.separations.argsort(1, kind="stable")[:, 1 : _PARTNERS + 1]
        for index in self.host.progress.track("Finding the surface", range(len(images))):
            own, others = images[index], [images[other] for other in nearest[index]]
            depth = smoothed(refined_depth(own, others), (1,)) if others else own.depth
            camera, square = own.camera, (REFERENCE_SIDE, REFERENCE_SIDE)
            planes.append(F.interpolate(_tangent_planes(camera, depth)[None], square)[0])
            projections.append(tensor_like(camera.normalised_projection, depth))
        return {"projections": torch.stack(projections), "planes": torch.stack(planes)}

    def _on_surface(self, camera: Camera, depth: Tensor) -> SurfaceMap:  # [h, w]
        """Newton's method along each ray, on the weighted mean of the references' distances."""
        fused = self.host.cached(self.key, self._fuse, self.host.saves_cheap_work)
        projections, planes = fused["projections"], fused["planes"]
        eye = tensor_like(camera.centre, depth)[:, None]
        rays = camera.unproject(torch.ones_like(depth)).flatten(0, 1).T - eye
        start = moved = depth.flatten()
        if len(planes) > _NEAREST:
            probes = (eye + rays * start)[:, ::_PROBE_STRIDE]
            nearest = _distances(probes, projections, planes)[2].sum(1).topk(_NEAREST).indices
            projections, planes = projections[nearest], planes[nearest]
        variance = support = torch.zeros_like(start)
        for _ in range(_NEWTON_STEPS):
            distances, normals, weights = _distances(eye + rays * moved, projections, planes)
            support = weights.sum(0) + 1e-3
            weights = weights / support
            mean = (weights * distances).sum(0)
            variance = (weights * (distances - mean) ** 2).sum(0)
            slope = -((weights[:, None] * normals).sum(0) * rays).sum(0)
            moved = moved + mean / slope.clamp(min=_LEAST_SLOPE)
        moved = moved.clamp((1 - JUMP) * start, (1 + JUMP) * start)
        uncertainty = (variance.sqrt() * inverted(start) + _LEAST_SPREAD) / support
        return SurfaceMap(moved.view_as(depth), uncertainty.clamp(max=JUMP).view_as(depth))


def _distances(
    points: Tensor,  # [3, P]
    projections: Tensor,  # [K, 3, 4]
    planes: Tensor,  # [K, 4, h, w]
) -> tuple[Tensor, Tensor, Tensor]:  # signed distances [K, P], normals [K, 3, P], weights [K, P]
    points = F.pad(points, (0, 0, 0, 1), value=1.0)
    projected = projections @ points
    depths = projected[:, 2].clamp(min=1e-9)
    grid = (projected[:, :2] / depths[:, None]).clamp(-2, 2).mT[:, None]
    found = F.grid_sample(planes, grid, align_corners=False)[:, :, 0]
    weights = found[:, :3].square().sum(1).sqrt()
    found = found / weights[:, None].clamp(min=1e-9)
    distances = (found * points).sum(1)
    closeness = (1 - (distances / (_TRUNCATION * depths)) ** 2).clamp(min=0) ** 2
    return distances, found[:, :3], weights * closeness


def _tangent_planes(camera: Camera, depth: Tensor) -> Tensor:  # [h, w] -> [4, h, w]
    """Each pixel's plane, with its normal towards the camera and as long as the pixel's weight.

    A surface that is seen edge-on counts little, and an occlusion edge counts nothing.
    """
    points = camera.unproject(depth)
    normals, facing = normals_of(camera, smoothed(depth, _ROUGHNESS))
    offsets = -(normals * points).sum(-1, keepdim=True)
    weight = facing**2 * ~near_edge(depth, 1)
    return torch.cat([normals, offsets], dim=-1).movedim(-1, 0) * weight


def normals_of(camera: Camera, depth: Tensor) -> tuple[Tensor, Tensor]:  # [H, W, 3], [H, W]
    """The normals in the world, and the cosine of the angle at which the camera sees each."""
    points = camera.unproject(depth)
    down, right = torch.gradient(points, dim=(0, 1))
    normals = F.normalize(torch.linalg.cross(down, right), dim=-1, eps=1e-20)
    towards_camera = F.normalize(tensor_like(camera.centre, points) - points, dim=-1)
    return normals, (normals * towards_camera).sum(-1).clamp(min=0)
