"""Turns a function over groups of flags into a Typer command, so that each flag is declared once."""

import dataclasses
import functools
import inspect
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from typer.core import TyperCommand

from .flags import RunFlags
from .run import running


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The parser keeps a flag's last value, so a second --covar would drop the first without a word.
        for name, count in Counter(word.partition("=")[0] for word in args if word.startswith("--")).items():
            if count > 1:
                print(f"Warning: {name} is given {count} times, and only the last counts.", file=sys.stderr)
        return super().parse_args(ctx, args)


def _flags(group: type) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())


def command(function: Callable[..., None]) -> Callable[..., None]:
    """The first parameter receives the `Run`. One whose type is a dataclass becomes that class's flags."""
    _, *parameters = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)}
    flags = [flag for p in parameters for flag in (_flags(p.annotation) if p.name in groups else [p])]

    @functools.wraps(function)
    def invoke(**values: Any) -> None:
        def build(group: type) -> Any:
            return group(**{flag.name: values[flag.name] for flag in _flags(group)})

        with running(function.__name__, build(RunFlags), values) as run:
            function(
                run,
                **{p.name: build(p.annotation) if p.name in groups else values[p.name] for p in parameters},
            )

    keywords = [flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in flags + _flags(RunFlags)]
    invoke.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    invoke.__annotations__ = {flag.name: flag.annotation for flag in keywords}
    return invoke
