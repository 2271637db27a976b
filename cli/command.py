"""Turns a function over groups of flags into a Typer command, so that each flag is declared once."""

import dataclasses
import functools
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, get_args

from typer.core import TyperCommand

from .flags import RunFlags
from .run import running

# Flags that take names between commas. Given again, they add to that list, as those that take a list of files do.
_COMMA_LISTS = (
    *("pheno_name", "covar_name", "factor", "missing_value", "chr", "not_chr", "exclude_region"),
    *("model", "ancestry", "select", "sizes", "p_thresholds", "prevalence"),
)


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The parser would keep the last value, and drop the others without a word.
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter[Any](given).items():
            if count > 1 and not (option.multiple or option.is_flag or ctx.resilient_parsing):
                ctx.fail(f"{option.opts[0]} is given {count} times, but takes one value. Give it once.")
        return super().parse_args(ctx, args)


def _takes_names(flag: inspect.Parameter) -> bool:
    return flag.name in _COMMA_LISTS and get_args(flag.annotation)[0] in (str, str | None)


def _repeatable(flag: inspect.Parameter) -> inspect.Parameter:
    annotation = Annotated[list[str] | None, get_args(flag.annotation)[1]]  # type: ignore[valid-type]
    return flag.replace(annotation=annotation, default=flag.default and [flag.default])


def _flags(group: type) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())


def command(function: Callable[..., None]) -> Callable[..., None]:
    """The first parameter receives the `Run`. One whose type is a dataclass becomes that class's flags."""
    _, *parameters = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)}
    flags = [flag for p in parameters for flag in (_flags(p.annotation) if p.name in groups else [p])]

    @functools.wraps(function)
    def invoke(**values: Any) -> None:
        for flag in filter(_takes_names, flags):
            values[flag.name] = ",".join(values[flag.name]) if values[flag.name] else None

        def build(group: type) -> Any:
            return group(**{flag.name: values[flag.name] for flag in _flags(group)})

        with running(function.__name__, build(RunFlags), values) as run:
            function(
                run,
                **{p.name: build(p.annotation) if p.name in groups else values[p.name] for p in parameters},
            )

    keywords = [flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in flags + _flags(RunFlags)]
    keywords = [_repeatable(flag) if _takes_names(flag) else flag for flag in keywords]
    invoke.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    invoke.__annotations__ = {flag.name: flag.annotation for flag in keywords}
    return invoke
