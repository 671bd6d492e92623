"""How a set of views was edited. Fine-tuning, the report and the inspector all go by this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

# An anchor was given. A key view was edited in full. The others follow their guides.
Role = Literal["anchor", "key", "follower"]


@dataclass(frozen=True)
class ViewRecord:
    role: Role
    guides: tuple[str, ...] = ()  # the names of the finished views that it was made to agree with


@dataclass(frozen=True, kw_only=True)
class EditRecord:
    agree: bool  # the views were edited together, and not each alone
    reshaped: bool = False  # the edit may have added shapes that the photos lack
    painted: tuple[str, ...] = ()  # if the edit is paint: the stems of the views that were painted
    # By name, in the order of editing. Empty for views that were read from files.
    views: Mapping[str, ViewRecord] = field(default_factory=dict)

    def names_of(self, role: Role) -> list[str]:
        return [name for name, view in self.views.items() if view.role == role]
