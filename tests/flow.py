"""Correspondences that never guide an edit: OpenCV's optical flow between the unedited photos."""

import cv2
import numpy as np
import torch

from mvedit_core.capture.camera import separations
from mvedit_core.imaging.operations import normalised, pixel_centres, sample, to_pil
from mvedit_core.matching.warp import thresholded


def flow_matches(photos):
    """Each view against its nearest viewpoint, wherever the round trip ends within a pixel."""
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow.setFinestScale(0)
    for a, b in enumerate(separations(photos.cameras).argsort(1)[:, 1].tolist()):
        first, second = (np.array(to_pil(photos[index].image()).convert("L")) for index in (a, b))
        out = torch.from_numpy(flow.calc(first, second, None))
        back = torch.from_numpy(flow.calc(second, first, None)).permute(2, 0, 1)
        height, width = first.shape
        warp = normalised(pixel_centres(width, height) + out, width, height)
        miss = (out + sample(back, warp).permute(1, 2, 0)).norm(dim=-1)
        yield a, b, thresholded(warp, (miss < 1).float())
