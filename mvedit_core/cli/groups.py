"""Options in groups. A command takes each group as one dataclass, and --help lists it together."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any

from typer.core import TyperCommand


def grouped(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command as Typer needs it: with a parameter for each field of its dataclasses."""
    parameters, groups = [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            groups[name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def flat(**values: Any) -> Any:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in fields(group)})
        return command(**values)

    keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    titles = {f.name: group.__doc__ for group in groups.values() for f in fields(group)}
    vars(flat).update(__signature__=inspect.Signature(keywords), titles=titles)
    flat.__annotations__ = {each.name: each.annotation for each in parameters}
    return flat


class GroupedCommand(TyperCommand):
    """A group's docstring is its heading."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        titles, sections = getattr(self.callback, "titles", {}), defaultdict(list)
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if record := parameter.get_help_record(ctx):
                sections[titles.get(parameter.name, usual)].append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
