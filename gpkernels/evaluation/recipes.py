"""The grid of selectors, sizes and models, and fitting it to training tasks."""

import time
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.groups import INNER_FOLDS
from ..errors import InputError, require_between, require_choice, some
from ..models.base import Fit, Model, Need
from ..models.baseline import CovariatesOnly
from ..models.clustered import Clustered
from ..runtime import log
from ..selection.base import Ranking, Selector
from .methods import make_model, make_selector

ALL, AUTO = "all", "auto"
DEFAULT_SIZES = (100, 1000, 10_000, 100_000)
ANCESTRY_PCS = 4


class Recipe(NamedTuple):
    """One way from training data to a predictor. The fields are the keys of the result tables."""

    model: str
    selector: str = "none"
    size: str = ALL  # a count; `auto` for all that the selector keeps, or all below the threshold
    threshold: str = ""
    ancestry: str = ""
    leaked: bool = False
    replicate: int = 1

    def __str__(self) -> str:
        amount = f"p < {self.threshold}" if self.threshold else f"{self.size} SNPs"
        parts = [self.model, *([] if self.selector == "none" else [self.selector]), amount]
        if self.selector == "nested":
            parts[1:] = ["selection chosen in inner folds"]
        parts += [f"ancestry {self.ancestry}"] * bool(self.ancestry) + ["LEAKED, INVALID"] * self.leaked
        return ", ".join(parts)

    def choose(self, ranking: Ranking) -> np.ndarray | None:
        if self.threshold:
            return ranking.below(float(self.threshold))
        return ranking.order if self.size == AUTO else ranking.top(int(self.size), self.replicate - 1)


def as_list(items: Any) -> list:
    """One item, several, or a comma-separated string of them."""
    if isinstance(items, str):
        return [item.strip() for item in items.split(",") if item.strip()]
    return [] if items is None else list(items) if isinstance(items, Iterable) else [items]


def parse_sizes(sizes: Any) -> list[str]:
    parsed = []
    for size in (str(size).lower() for size in as_list(sizes)):
        if size not in (ALL, AUTO) and not (size.isdecimal() and int(size) > 0):
            raise InputError(f"A size must be a positive whole number, `all` or `auto`; got {size!r}.")
        parsed.append(str(int(size)) if size.isdecimal() else size)
    return sorted(set(parsed), key=lambda size: (not size.isdecimal(), len(size), size))


def as_numbers(items: Any, flag: str, low: float, high: float) -> list[float]:
    try:
        values = [float(item) for item in as_list(items)]
    except ValueError:
        raise InputError(f"{flag} must be numbers; got {items!r}.") from None
    for value in values:
        require_between(flag, value, low, high)
    return values


def _by_label(items: list, labels: list[str]) -> dict:
    """Two variants of one method are told apart by number."""
    items, labels = zip(*dict.fromkeys(zip(items, labels))) if items else ((), ())  # type: ignore[assignment]
    return {
        f"{label}#{labels[:i].count(label) + 1}" if labels.count(label) > 1 else label: item
        for i, (item, label) in enumerate(zip(items, labels))
    }


class Cell(NamedTuple):
    recipe: Recipe
    task: int
    fit: Fit
    snps: np.ndarray | None
    seconds: float  # selection included; work that tasks share counts towards the first of them


@dataclass
class Grid:
    models: dict[str, Model]
    selectors: dict[str, Selector]
    recipes: list[Recipe]
    min_cluster_size: int = Clustered.min_size
    inner_folds: int = INNER_FOLDS
    takes_fewer: bool = False  # whether a selection that falls short of its size is used all the same
    # Per trait and recipe that some task could not fill: the fewest SNPs that its selector offered.
    unfilled: dict[tuple[str, Recipe], int] = field(default_factory=dict)
    # Per trait, model and size: why the model cannot take that many SNPs.
    too_large: dict[tuple[str, str, str], str] = field(default_factory=dict)

    @classmethod
    def build(
        cls,
        models: Any,
        select: Any,
        sizes: Any,
        snps: int,
        thresholds: Any = None,
        ancestry: Any = None,
        leak_audit: bool = False,
        seed: int = 1,
    ) -> "Grid":
        chosen = [make_model(item, {}) for item in as_list(models)]
        rankers = [make_selector(item, {"seed": seed}) for item in as_list(select)]
        grid = cls(_by_label(chosen, [m.name for m in chosen]), _by_label(rankers, [s.label for s in rankers]), [])
        sizes = parse_sizes(sizes)
        thresholds = [f"{p:g}" for p in sorted(set(as_numbers(thresholds, "--p-thresholds", 1e-300, 1)))]
        if not chosen:
            raise InputError("Name at least one model.")
        if not rankers and (thresholds or leak_audit or set(sizes) - {ALL}):
            raise InputError("--sizes, --p-thresholds and --leak-audit need a selector. Name one with --select.")
        if thresholds and (without := [s.label for s in rankers if not s.gives_p_values]):
            raise InputError(f"--p-thresholds needs selectors that give p-values, unlike {some(without)}.")
        if not sizes and not thresholds:
            sizes = [str(size) for size in DEFAULT_SIZES if rankers and size < snps] + [ALL]
        for name in (ancestries := as_list(ancestry)):
            require_choice("ancestry treatment", name, ("none", "adjust", "cluster"))

        amounts = [(size, "") for size in sizes if size != ALL] + [(AUTO, threshold) for threshold in thresholds]
        for model in grid.models:
            for treatment in ancestries or [""]:
                grid.recipes += [Recipe(model, ancestry=treatment)] * (ALL in sizes)
                grid.recipes += [
                    Recipe(model, name, size, threshold, treatment, leaked, replicate + 1)
                    for name, selector in grid.selectors.items()
                    for leaked in (False, True)[: 1 + (leak_audit and selector.supervised)]
                    for replicate in range(selector.replicates)
                    for size, threshold in amounts
                ]
        return grid

    def only(self, recipes: Iterable[Recipe]) -> "Grid":
        return replace(self, recipes=list(recipes), unfilled={})

    def single_model(self) -> Model:
        if len(self.models) > 1:
            raise InputError("`fit` takes one model. Compare several with `gpk cv`.")
        return next(iter(self.models.values()))

    def check(self, cohort: Cohort, task: Task) -> None:
        """A size too large for a model is left out, unless no other remains."""
        for selector in self.selectors.values():
            selector.check(cohort, task)
        for method in self.models.values():
            method.check(cohort, task.using(np.arange(0)))
        cells, problems = dict.fromkeys((recipe.model, recipe.size) for recipe in self.recipes), {}
        for model, size in cells:
            if size == ALL or (size != AUTO and int(size) <= cohort.geno.n_snps):
                try:
                    self.models[model].check(cohort, task.using(None if size == ALL else np.arange(int(size))))
                except InputError as error:
                    problems[task.trait, model, size] = str(error)
        if len(problems) == len(cells):
            raise InputError(next(iter(problems.values())))
        for (_, model, size), problem in problems.items():
            log.warning(f"Leaving out {model} on {size} SNPs. {problem}")
        self.too_large.update(problems)

    def can_fill(self, trait: str, recipe: Recipe) -> bool:
        return (trait, recipe) not in self.unfilled and (trait, recipe.model, recipe.size) not in self.too_large

    def is_rescaled(self, recipe: Recipe) -> bool:
        """Selecting on the training phenotypes inflates the effects. A leak is shown as others would make it."""
        return recipe.selector != "none" and self.selectors[recipe.selector].supervised and not recipe.leaked

    def advances_together(self, recipe: Recipe) -> bool:
        """Whether the recipe's tasks are one computation, so that none can be redone without the others."""
        return not self.is_rescaled(recipe) and self.models[recipe.model].advances_together

    def model_cohort(self, cohort: Cohort, recipe: Recipe) -> Cohort:
        """Selectors always see --pcs; --ancestry decides whether the model does."""
        if not recipe.ancestry:
            return cohort
        return cohort.with_pcs((cohort.n_pcs or ANCESTRY_PCS) if recipe.ancestry == "adjust" else 0)

    def _model(self, cohort: Cohort, recipe: Recipe) -> Model:
        model = self.models[recipe.model]
        if recipe.ancestry != "cluster":
            return model
        return Clustered(model, cohort.n_pcs or ANCESTRY_PCS, self.min_cluster_size)

    def fit(
        self,
        cohort: Cohort,
        tasks: Sequence[Task],
        need: Need,
        done: Container[tuple[Recipe, int]] = (),
        leaky: dict[str, Task] | None = None,
    ) -> Iterator[Cell]:
        """Fit every recipe to every task, except those `done`.

        Only a `leaked` recipe's selector ever sees `leaky`, each trait's task with all its phenotypes.
        """
        by_selector: dict[tuple[str, bool], list[Recipe]] = {}
        for recipe in self.recipes:
            by_selector.setdefault((recipe.selector, recipe.leaked), []).append(recipe)
        for (name, leaked), recipes in by_selector.items():
            wanted = [(recipe, i) for i in range(len(tasks)) for recipe in recipes if (recipe, i) not in done]
            if not (wanted := [(recipe, i) for recipe, i in wanted if self.can_fill(tasks[i].trait, recipe)]):
                continue
            started, selections = time.perf_counter(), dict.fromkeys(wanted)
            if name != "none":
                seen = [leaky[task.trait] for task in tasks] if leaked and leaky else list(tasks)
                distinct = list(dict.fromkeys(seen))
                rankings = dict(zip(distinct, self.selectors[name].rank(cohort, distinct)))
                selections = {(recipe, i): recipe.choose(rankings[seen[i]]) for recipe, i in wanted}
                for recipe, i in [key for key, snps in selections.items() if snps is None]:
                    key, offered = (tasks[i].trait, recipe), rankings[seen[i]].order
                    selections[recipe, i] = offered
                    if not self.takes_fewer:
                        self.unfilled[key] = min(len(offered), self.unfilled.get(key, len(offered)))
                wanted = [(recipe, i) for recipe, i in wanted if self.can_fill(tasks[i].trait, recipe)]
            selecting = (time.perf_counter() - started) / len(tasks)

            batches: dict[tuple[Model, str], list[tuple[Recipe, int]]] = {}
            for recipe, i in wanted:
                snps = selections[recipe, i]
                model = CovariatesOnly() if snps is not None and not len(snps) else self._model(cohort, recipe)
                batches.setdefault((model, recipe.ancestry), []).append((recipe, i))
            for (model, _), batch in batches.items():
                jobs = [tasks[i].using(selections[recipe, i]) for recipe, i in batch]
                if self.is_rescaled(batch[0][0]):
                    jobs = [replace(job, calibrate=False) for job in jobs]
                fits = model.train(self.model_cohort(cohort, batch[0][0]), jobs, need)
                started = time.perf_counter()
                for k, fit in fits:
                    yield Cell(*batch[k], fit, jobs[k].snps, selecting + time.perf_counter() - started)
                    started = time.perf_counter()
