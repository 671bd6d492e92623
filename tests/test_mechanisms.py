"""Each part of fast guidance alone. Any one of them makes views agree, and hides the others."""

from dataclasses import replace

import pytest
import torch

from mvedit_core.editing.model_pass import LATE_START, ModelPass
from mvedit_core.editing.request import EditRequest
from mvedit_core.garden.scene import exact_match
from mvedit_core.guidance.fast import pull_toward
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.guidance.target import Neighbour


class Grey:
    """A model that always predicts grey. Its latent is the image, and it decodes to black."""

    size, multiple = 128, 1

    def __init__(self):
        self.vae = self

    def encode(self, image):
        return image[None]

    def decode(self, latent):
        return torch.zeros_like(latent[0])

    def sample(self, images, seeds, guide, start=None, fraction=0.0, batched=True):
        self.start, self.fraction = start, fraction
        self.latent = guide(lambda x, sigma: torch.full_like(x, 0.5))(images, 1.0)
        return self.latent


@pytest.fixture
def edit(garden, host):
    """View 1, beside view 0 painted red. Also gives the pixels that view 0 surely sees."""
    red = torch.tensor([0.9, 0.1, 0.1]).view(3, 1, 1)
    match = exact_match(garden[1].camera, garden[0].camera)
    neighbour = Neighbour(None, red.expand(3, 96, 128), match)

    def run(is_key, neighbour=neighbour, **settings):
        model = Grey()
        passing = ModelPass(model, host, GuidanceSettings(**settings), 0)
        task = passing.task(EditRequest(garden[1], [neighbour], is_key))
        (result,) = passing([task])
        return model, result, task.target.confidence[0]

    return run, red, neighbour


def test_the_pull_is_the_weighted_mean_of_the_prediction_and_the_target():
    confidence = torch.tensor([[0.0, 0, 0.5, 0.5, 1, 1]]).expand(1, 1, 2, 6)
    guided = pull_toward(torch.full((1, 4, 1, 3), 10.0), confidence)(lambda x, sigma: x)
    assert guided(torch.full((1, 4, 1, 3), 2.0), 1.0)[0, :, 0].tolist() == [[2, 6, 10]] * 4


@pytest.mark.parametrize("consistency", [1, 0.5])
def test_each_prediction_is_pulled_where_a_neighbour_sees_and_nowhere_else(edit, consistency):
    run, red, _ = edit
    model, _, confidence = run(is_key=True, consistency=consistency)
    expected = (0.5 + consistency**3 * (red - 0.5)).expand(3, 96, 128)
    seen, unseen = confidence > 0.999, confidence == 0
    assert min(seen.float().mean(), unseen.float().mean()) > 0.03
    torch.testing.assert_close(model.latent[0][:, seen], expected[:, seen], atol=0.01, rtol=0)
    assert (model.latent[0][:, unseen] == 0.5).all()


def test_only_a_covered_view_that_is_no_key_starts_late_from_its_target(edit, garden):
    run, red, neighbour = edit
    neighbour = replace(neighbour, match=exact_match(garden[1].camera, garden[1].camera))
    model, _, confidence = run(is_key=False, neighbour=neighbour)
    assert model.fraction == LATE_START
    assert (model.start[0] - red)[:, confidence > 0.999].abs().max() < 0.01
    half = neighbour.match.confidence * (torch.arange(128) < 64)
    half_seen = replace(neighbour, match=replace(neighbour.match, confidence=half))
    for model, *_ in (run(True, neighbour), run(False, half_seen)):
        assert (model.start, model.fraction) == (None, 0)


def test_certain_pixels_are_pasted_over_what_the_vae_gives(edit):
    run, red, _ = edit
    _, result, confidence = run(is_key=True)
    assert (result.image - red)[:, confidence > 0.999].abs().max() < 0.01
    assert result.image[:, confidence == 0].abs().max() == 0
