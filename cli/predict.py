from typing import Annotated

import typer

import gpkernels as gpk
from gpkernels.errors import InputError

from .command import command
from .flags import CovariateFlags, MinOverlap, flag
from .genotypes import GenotypeFlags, TrustCoding, load_genotypes
from .run import Run
from .tables import load_model_covariates

_SCORING_SUFFIXES = (".txt", ".tsv", ".gz")
_MODEL_HELP = f"A .model file from `gpk fit`, or a PGS Catalog scoring file ({', '.join(_SCORING_SUFFIXES)})."


def _apply_scoring_file(
    run: Run, path: str, genotypes: GenotypeFlags, min_overlap: float, read_freq: str | None
) -> None:
    run.reads(*filter(None, [read_freq]))
    score, geno = gpk.read_pgs(path), load_genotypes(run, genotypes)
    run.lap("read")
    table = score.predict(geno, min_overlap, read_freq=read_freq)
    run.lap("compute")
    run.write_table(".pred.tsv", table)
    run.record.update(table.attrs, traits={score.name: score.metadata})
    run.say(f"Scored {geno.n_samples:,} sample(s) with {score.name}")


@command
def predict(
    run: Run,
    model_file: Annotated[str, typer.Argument(help=_MODEL_HELP, metavar="MODEL_FILE")],
    genotypes: GenotypeFlags,
    tables: CovariateFlags,
    min_overlap: MinOverlap = 0.75,
    trust_coding: TrustCoding = False,
    read_freq: Annotated[
        str | None, flag("PLINK's frequencies, to fill a scoring file's missing calls.", "FILE")
    ] = None,
) -> None:
    """Apply a saved model or a published score to other genotypes, matching variants, alleles and strand.

    Example: gpk predict hdl.model --bfile new_litter --out new_litter
    """
    from gpkernels.data.missing_codes import NO_CODES  # the reader deals with them

    run.reads(model_file, *tables.covar or [])
    run.will_write(".pred.tsv")
    if model_file.lower().endswith(_SCORING_SUFFIXES):
        if tables.covar:
            raise InputError(f"{model_file} is a scoring file, which has no covariate effects. Leave out --covar.")
        return _apply_scoring_file(run, model_file, genotypes, min_overlap, read_freq)
    if read_freq:
        raise InputError(f"{model_file} is a model, which has its training frequencies. Leave out --read-freq.")
    model = gpk.load_model(model_file)
    geno, covariates = load_genotypes(run, genotypes, model.coding.values), None
    if tables.covar and model.covariates:
        covariates = load_model_covariates(tables, geno, model.covariates)
    run.lap("read")
    table = model.predict(geno, covariates, min_overlap, trust_coding=trust_coding, missing_value=NO_CODES)
    run.lap("compute")
    run.write_table(".pred.tsv", table)
    run.record.update(table.attrs, traits=model.summary)
    run.say(f"Predicted {len(model.summary):,} trait(s) for {geno.n_samples:,} sample(s) with {model.model}")
    if averaged := table.attrs["samples_at_average_covariates"]:
        run.say(f"For {averaged:,} sample(s), prediction and probability are those of a sample with average covariates")
