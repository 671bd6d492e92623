"""Choosing key views and neighbours by the surface that they newly cover (greedy set cover).

The model is the costly part of an edit, and matching is the next. So there are as few keys as
cover the scene, and a view has only the neighbours that show it something new.
"""

from dataclasses import dataclass

import numpy as np

from .graph import Step, chain

# As shares of a view.
_KEY_ABOVE = 0.2  # that the keys may leave open
_PATCH_ABOVE = 0.04  # a view with more still open is edited early, so that others can take from it
_WORTH_MATCHING = 0.015  # that a neighbour must add
_SECOND_HAND = 0.5  # what a follower's cells count beside a key's, as each warp blurs an edit


@dataclass(frozen=True)
class Coverage:
    candidates: np.ndarray  # [K] well spread views. Only these become keys and neighbours
    sees: np.ndarray  # [N, K, cells] bool: the cells of a view that a candidate sees sharply
    solid: np.ndarray  # [N, cells] bool: those that show a surface
    content: np.ndarray  # [N, cells] bool: those, and the sky

    def keys(self) -> np.ndarray:  # [keys]
        """Each is the candidate that covers most of what is still open, in all views together."""
        sizes, still_open, chosen = _sizes(self.solid), self.solid.copy(), []
        while len(
            needy := np.flatnonzero((still_open.sum(1) / sizes)[self.candidates] > _KEY_ABOVE)
        ):
            gains = ((self.sees[:, needy] & still_open[:, None]).sum(2) / sizes[:, None]).sum(0)
            chosen.append(best := needy[gains.argmax()])
            still_open &= ~self.sees[:, best]
        return self.candidates[chosen or [0]]

    def plan(
        self,
        overlap: np.ndarray,  # [N, N]
        order: np.ndarray,  # [N]
        keys: np.ndarray,  # [keys], all of them candidates
        neighbours: int,  # the most that a view has
        wanted: np.ndarray | None = None,  # [N, cells] bool: what is to be edited; by default all
    ) -> list[Step]:
        """The keys as a chain, then the views that patch what those leave open, then the rest."""
        wanted = self.content if wanted is None else wanted
        place_of = {view: place for place, view in enumerate(self.candidates.tolist())}
        sizes, still_open, steps = _sizes(wanted), wanted.copy(), []
        worth = np.zeros(len(self.candidates))  # of each as a neighbour; 0 until it is edited

        def edit(view: int, is_key: bool) -> None:
            nonlocal still_open
            chosen = self._neighbours(view, wanted[view], worth, neighbours)
            steps.append(Step(view, chosen, is_key))
            worth[place_of[view]] = 1 if is_key else _SECOND_HAND
            still_open &= ~self.sees[:, place_of[view]]

        for link in chain(overlap[np.ix_(keys, keys)]):
            edit(int(keys[link.view]), is_key=True)
        while (shares := (still_open.sum(1) / sizes)[self.candidates]).max() > _PATCH_ABOVE:
            edit(int(self.candidates[shares.argmax()]), is_key=False)
        edited = {step.view for step in steps}
        for view in (view for view in order.tolist() if view not in edited):
            chosen = self._neighbours(view, wanted[view], worth, neighbours)
            steps.append(Step(view, chosen, is_key=False, is_covered=True))
        return steps

    def _neighbours(
        self,
        view: int,
        wanted: np.ndarray,  # [cells] bool
        worth: np.ndarray,  # [K]
        most: int,
    ) -> tuple[int, ...]:
        still_open, chosen = wanted.copy(), []
        while len(chosen) < most:
            gains = (self.sees[view] & still_open).sum(1)
            scores = gains * (gains > _WORTH_MATCHING * wanted.sum()) * worth
            if not scores.any():
                break
            chosen.append(best := scores.argmax())
            still_open &= ~self.sees[view, best]
        return tuple(self.candidates[sorted(chosen, key=lambda place: -worth[place])].tolist())


def _sizes(cells: np.ndarray) -> np.ndarray:  # [N, cells] bool -> [N]
    return cells.sum(1).clip(min=1)
