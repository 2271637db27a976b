from typing import Annotated, Any

import gpkernels as gpk
from gpkernels.errors import InputError, some
from gpkernels.runtime import import_meanwhile, log

from .command import command
from .flags import TableFlags, flag, names, switch
from .genotypes import GenotypeFlags, filters_of, load_genotypes
from .methods import Groups, ModelFlags, SelectionFlags, build_methods, load_groups, resumable
from .run import Run
from .tables import load_study


def _load_grm(run: Run, prefix: str, flags: GenotypeFlags) -> "gpk.Grm":
    from gpkernels.data.filters import listed_samples
    from gpkernels.data.gcta import SUFFIXES

    filters = filters_of(run, flags)
    if flags != GenotypeFlags(keep=flags.keep, remove=flags.remove):
        raise InputError("--grm takes the place of genotypes, so only --keep and --remove can filter it.")
    run.reads(*(prefix + suffix for suffix in SUFFIXES))
    matrix = everyone = gpk.read_grm(prefix)
    if filters:
        kept = [listed_samples(everyone.samples, ids) == (name == "keep") for name, ids in filters.items()]
        matrix = everyone.subset((kept[0] & kept[-1]).nonzero()[0], " or ".join(f"--{name}" for name in filters))
    run.record["counts"]["samples"] = len(matrix.samples)
    return matrix


def _read_prevalence(text: str, phenotypes: Any) -> float | dict[str, float]:
    """Checked now as far as it can be, so that a slip does not cost a whole fit."""
    from gpkernels.models.liability import prevalence_by_trait

    try:
        pairs = (item.rpartition("=") for item in names(text))
        prevalence = {trait: float(share) for trait, _, share in pairs} if "=" in text else float(text)
    except ValueError:
        raise InputError(f"--prevalence must be a number, or TRAIT=NUMBER for each trait; got {text!r}.") from None
    # PLINK's coding of a binary trait has a third value, for missing.
    prevalence_by_trait(prevalence, [trait for trait in phenotypes if phenotypes[trait].nunique() <= 3])
    return prevalence


def trait_suffix(run: Run, model: "gpk.FittedModel", trait: str, suffix: str) -> str:
    """For a format that holds one trait: its name goes in the file's when there are several."""
    return suffix if len(model.summary) + len(model.failures) == 1 else f".{run.file_name(trait)}{suffix}"


def _estimate(summary: dict[str, Any], name: str) -> str:
    errors = {"SE": summary.get(f"{name}_se"), "Monte Carlo error": summary.get(f"{name}_mc_se")}
    if summary.get("boundary"):
        del errors["SE"]
    shown = [f"{label} {error:.3f}" for label, error in errors.items() if error is not None]
    if f"{name}_interval" in summary:
        shown.append("95% interval {:.3f} to {:.3f}".format(*summary[f"{name}_interval"]))
    return f"{summary[name]:.3f}" + f" ({', '.join(shown)})" * bool(shown)


def _describe(trait: str, summary: dict[str, Any]) -> str:
    scale = f" ({summary['scale']} scale)" if "scale" in summary else ""
    parts = [f"{trait}{scale}: n = {summary['n']:,}"]
    if "h2" in summary:
        parts.append(f"h2 = {_estimate(summary, 'h2')}" + " on the boundary" * summary.get("boundary", False))
        parts.append(f"vg = {summary['vg']:.4g}, ve = {summary['ve']:.4g}")
    if summary.get("lrt_p") is not None:
        parts.append(f"LRT p = {summary['lrt_p']:.2g}")
    if "mean_grm_diagonal" in summary:
        parts.append(f"mean GRM diagonal {summary['mean_grm_diagonal']:.2f}")
    lines = [", ".join(parts)]
    if left_out := summary.get("left_out"):
        lines.append("samples not used: " + ", ".join(f"{count:,} ({why})" for why, count in left_out.items()))
    if "vg_interval" in summary:
        ranges = ("{} {:.4g} to {:.4g}".format(name, *summary[f"{name}_interval"]) for name in ("vg", "ve"))
        lines.append("95% intervals: " + ", ".join(ranges))
    if "prevalence" in summary:
        shares = f"prevalence {summary['prevalence']:g}, {summary['case_share']:.1%} cases in the sample"
        also = f"liability-scale h2 = {_estimate(summary, 'h2_liability')} and " if "h2_liability" in summary else ""
        lines.append(f"{also}probabilities at {shares}")
    if "selector" in summary:
        rescaled = f", rescaled by {summary['rescaled_by']:.2f}" if "rescaled_by" in summary else ""
        lines.append(f"{summary['snps']:,} SNPs selected by {summary['selector']}{rescaled}; h2 is from all SNPs")
    if report := summary.get("diagnostics"):
        watched = [report[name] for name in ("ve", "h2", "genetic_values")]
        rhat, ess = max(item["rhat"] for item in watched), min(item["ess"] for item in watched)
        run_length = f"{summary['chains']} chains of {summary['iterations']:,} iterations"
        lines.append(f"{run_length}: R-hat at most {rhat:.3f}, effective sample size at least {ess:,.0f}")
        low, high = summary["pi_interval"]
        lines.append(f"share of SNPs in the model {summary['pi']:.3g} (95% interval {low:.2g} to {high:.2g})")
    return "\n  ".join(lines + summary.get("network", []))


def _plot_chains(run: Run, model: "gpk.FittedModel") -> None:
    from gpkernels.report.chain_plots import plot_effects, plot_traces

    for trait, trace in model.tables["trace"].groupby("trait", sort=False):
        name = run.file_name(trait)
        plot_traces(run.path(f".{name}.trace.png"), trace, trait)
        plot_effects(run.path(f".{name}.effects.png"), model.trait_effects(trait), trait)


@command
def fit(
    run: Run,
    genotypes: GenotypeFlags,
    tables: TableFlags,
    method: ModelFlags,
    selection: SelectionFlags,
    groups: Groups = None,
    grm: Annotated[str | None, flag("A ready GRM, which gives no SNP effects or model file.", "PREFIX")] = None,
    prevalence: Annotated[
        str | None, flag("The population's share of cases, for probabilities and liability-scale h2.", "K|A=K,B=K")
    ] = None,
    save_genotypes: Annotated[
        bool, switch("--save-genotypes", "Write the model file even if it holds training genotypes, as svm's does.")
    ] = False,
) -> None:
    """Train a model on all phenotyped samples, and save it.

    Example: gpk fit --bfile mice --pheno mice.pheno --pheno-name HDL --covar mice.covar --covar-name sex --out hdl
    """
    from gpkernels.data.outputs import write_rows
    from gpkernels.models.hsq import has_reml

    run.will_write(".pred.tsv", ".samples.tsv", *([".model", ".effects.tsv"] if grm is None else []))
    data = load_genotypes(run, genotypes) if grm is None else _load_grm(run, grm, genotypes)
    phenotypes, options = load_study(run, tables, data, groups)
    models, methods = build_methods(run, method, selection)
    shares = None if prevalence is None else _read_prevalence(prevalence, phenotypes)
    if names(method.model) == ["gblup"] and method.ancestry != "cluster":
        run.will_write(*([".hsq"] if phenotypes.shape[1] == 1 else run.per_trait(phenotypes, ".hsq")))
    if method.ancestry == "cluster":
        run.will_write(".clusters.tsv")
    if "bayesc" in names(method.model):
        run.will_write(".windows.tsv", ".trace.tsv", *run.per_trait(phenotypes, ".trace.png", ".effects.png"))
        import_meanwhile("matplotlib.figure")
    with resumable(run, method.resume):
        model = gpk.fit(
            data, phenotypes, model=models, groups=load_groups(run, groups, tables, data), **methods, **options
        )
    if isinstance(shares, dict):
        shares = {trait: share for trait, share in shares.items() if trait not in model.failures}
    if shares:
        model = model.with_prevalence(shares)
    run.lap("compute")

    run.write_table(".pred.tsv", model.fitted)
    if model.holds_genotypes and not save_genotypes:
        log.warning(
            f"No {run.flags.out}.model is written, since it would hold the genotypes of training samples and sharing "
            "it would disclose them. To write it, add --save-genotypes."
        )
    elif model.predictors:
        model.save(run.path(".model"), with_genotypes=save_genotypes)
    if model.predictors:
        with open(run.path(".effects.tsv"), "wb") as file:
            for position, trait in enumerate(model.summary):
                write_rows(file, model.trait_effects(trait), header=position == 0)
    for trait, summary in model.summary.items():
        if has_reml(summary):
            gpk.write_hsq(model, run.path(trait_suffix(run, model, trait, ".hsq")), trait)
    for name, table in model.tables.items():
        run.write_table(f".{name}.tsv", table)
    if "trace" in model.tables:
        _plot_chains(run, model)
    if used := dict.fromkeys(name for summary in model.summary.values() for name in summary.get("chromosomes", ())):
        log.info(f"SNPs were used from {len(used):,} chromosome(s): {some(used, 40)}")
    run.record["traits"], run.failures = model.summary, model.failures
    run.say_some([_describe(trait, summary) for trait, summary in model.summary.items()], ".json")
