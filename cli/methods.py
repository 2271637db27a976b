"""Flags that choose and configure models and selectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import gpkernels as gpk
from gpkernels.errors import InputError
from gpkernels.models.registry import MODELS
from gpkernels.selection.registry import SELECTORS

from .flags import Kind, TableFlags, flag, names, switch
from .run import Run
from .tables import find_column, load_labels, tables_with

_models, _bayes = partial(flag, panel="Models"), partial(flag, panel="Bayes C")
_selection, _other = partial(flag, panel="Selection"), partial(flag, panel="Other methods")

Groups = Annotated[
    str | None, flag("Keep these in one fold: `family` (the FID), a column of either table, or a file.", "WHAT")
]


@dataclass
class ModelFlags:
    """A flag sets the field of the same name in every method that has one."""

    model: Annotated[str, _models(f"{', '.join(MODELS)}. `cv` takes several.", "NAME")] = "gblup"
    kind: Kind = "standardized"
    ancestry: Annotated[str | None, _models("none, adjust (PCs) or cluster. `cv` takes several.", "HOW")] = None
    min_cluster_size: Annotated[int, _models("Fewest training samples in an ancestry cluster.", "N")] = 50
    inner_folds: Annotated[int, _models("Folds for choices made within the training samples.", "K")] = 5
    resume: Annotated[bool, switch("--resume", "Go on from PREFIX.checkpoint after an interruption.", "Run")] = False
    pi: Annotated[float | None, _bayes("Share of SNPs in the model; by default estimated.", "SHARE")] = None
    iterations: Annotated[int | None, _bayes("Per chain; by default until convergence.", "N")] = None
    burn_in: Annotated[int | None, _bayes("Iterations to discard.", "N")] = None
    chains: Annotated[int | None, _bayes("By default 4, or 2 per fold.", "N")] = None
    max_iterations: Annotated[int | None, _bayes("Cap on automatic runs; by default 20,000.", "N")] = None
    prior_h2: Annotated[float | None, _bayes("Sets the default scales; by default 0.5.", "SHARE")] = None
    residual_df: Annotated[float | None, _bayes("Prior df of the residual variance; by default 5.", "DF")] = None
    residual_scale: Annotated[float | None, _bayes("Its scale S, as in S / chi-square(df).", "S")] = None
    effect_df: Annotated[float | None, _bayes("Prior df of the effect variance; by default 5.", "DF")] = None
    effect_scale: Annotated[float | None, _bayes("Its scale.", "S")] = None
    pi_prior: Annotated[tuple[float, float] | None, _bayes("Beta prior of pi; by default 1 1.", "IN OUT")] = None
    standardize: Annotated[bool, switch("--standardize", "Scale SNPs by their expected SD.", "Bayes C")] = False
    window_kb: Annotated[float | None, _bayes("Width of the windows reported; by default 1,000.", "KB")] = None
    learning_rate: Annotated[float | None, _other("gbm: shrinkage; by default 0.01.", "RATE")] = None
    leaves: Annotated[int | None, _other("gbm: leaves per tree; by default 6.", "N")] = None
    bag_fraction: Annotated[float | None, _other("gbm: samples per tree; by default 0.8.", "SHARE")] = None
    svm_gamma: Annotated[float | None, _other("svm: multiplier of the kernel's rate; by default 1.", "X")] = None
    pess: Annotated[float | None, _other("ebmc: prior equivalent sample size; by default 20.", "N")] = None
    enp: Annotated[float | None, _other("ebmc: expected number of predictors; by default 20.", "N")] = None


@dataclass
class SelectionFlags:
    select: Annotated[
        str | None, _selection(f"{', '.join(SELECTORS)}; or union:A+B, intersection:A+B, vote:A+B+C.", "A,B")
    ] = None
    sizes: Annotated[str | None, _selection("Numbers of SNPs; `auto` is all that a selector keeps.", "100,all")] = None
    p_thresholds: Annotated[str | None, _selection("Select the SNPs below these p-values.", "1e-4,1e-3")] = None
    two_step: Annotated[bool, switch("--two-step", "Select by chromosome, then jointly.", "Selection")] = False
    two_step_keep: Annotated[int, _selection("SNPs that reach the second step.", "N")] = 22_000
    replicates: Annotated[int | None, _selection("Random starts of `spaced`; by default 10.", "N")] = None
    penalty: Annotated[float | None, _other("enet: lambda; by default cross-validated.", "X")] = None
    l1_ratio: Annotated[float | None, _other("enet: mixing; by default cross-validated.", "SHARE")] = None
    ld_shrinkage: Annotated[float | None, _other("lda, cat: of SNP correlations; by default estimated.", "SHARE")] = (
        None
    )
    svm_cost: Annotated[float | None, _other("SVMs: cost; by default 1.", "C")] = None
    rfe_fraction: Annotated[float | None, _other("svm-rfe: share dropped a round; by default 0.5.", "SHARE")] = None
    trees: Annotated[int | None, _other("By default 500 for rf, and one per sample for gbm.", "N")] = None
    min_leaf: Annotated[int | None, _other("Samples per leaf; by default 5 for rf and 10 for gbm.", "N")] = None
    neighbours: Annotated[int | None, _other("relieff: nearest hits and misses; by default 10.", "K")] = None


def build_selection(run: Run, flags: SelectionFlags) -> dict[str, Any]:
    from gpkernels.evaluation.methods import make_selector

    settings = {**asdict(flags), "seed": run.flags.seed, "two_step": flags.two_step and flags.two_step_keep}
    selectors = [make_selector(name, settings) for name in names(flags.select)]
    return {"select": selectors or None, "sizes": flags.sizes, "p_thresholds": flags.p_thresholds}


def build_methods(run: Run, flags: ModelFlags, selection: SelectionFlags) -> tuple[list[Any], dict[str, Any]]:
    """The models, and the other arguments that `fit` and `cross_validate` share."""
    from gpkernels.evaluation.methods import make_model

    models = [make_model(name, asdict(flags) | asdict(selection)) for name in names(flags.model)]
    shared = {name: getattr(flags, name) for name in ("ancestry", "min_cluster_size", "inner_folds")}
    return models, build_selection(run, selection) | shared


def _families(name: str, tables: TableFlags, genotypes: Any) -> Any:
    """The FIDs, unless they make no groups and a table has a column of this name."""
    if (found := find_column(name, tables, genotypes)) is None:
        return name
    column, fid = found.labels(name), genotypes.samples["FID"]
    if fid.nunique() == 1 or fid[fid != "0"].is_unique:
        return column
    known = column.notna().to_numpy()
    if (column[known].factorize()[0] != fid[known].factorize()[0]).any():
        raise InputError(
            f"--groups {name}: the FIDs and the column {name!r} of {found} make different groups. "
            "Give --groups FID for the first, or rename the column for the second."
        )
    return name


def load_groups(run: Run, groups: str | None, tables: TableFlags, genotypes: Any) -> Any:
    if groups is None or groups.lower() == "fid":
        return groups
    if groups.lower() == "family":
        return _families(groups, tables, genotypes)
    if Path(groups).is_file():
        return load_labels(run, groups, tables, genotypes)
    return tables_with(groups, "--groups", tables, genotypes).labels(groups)


@contextmanager
def resumable(run: Run, resume: bool) -> Iterator[None]:
    """Checkpoint the enclosed work. The checkpoints go once the run's outputs are safely written."""
    from gpkernels.data.checkpoint import discard_checkpoints

    folder = Path(f"{run.flags.out}.checkpoint")
    with gpk.checkpoints(folder, resume):
        yield
    run.afterwards.append(partial(discard_checkpoints, folder))
