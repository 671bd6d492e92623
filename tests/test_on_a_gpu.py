"""The library on a second device: a real card if there is one, and always a pretend one."""

import json
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from conftest import ROMA_SIZES, host_in
from hypothesis import given
from hypothesis import strategies as st
from pretend_gpu import CARD, MixedDevices, pretend_gpu
from small_ip2p import small_pipeline
from typer.testing import CliRunner

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.cli import app
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.host import home
from mvedit_core.imaging.files import save_picture
from mvedit_core.imaging.operations import box_blur, dilated, psnr, resize
from mvedit_core.matching import roma
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.runtime.digests import digest

SNOW = "--prompt 'make it snowy' --model practice --steps 2"
