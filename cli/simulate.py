from dataclasses import asdict, dataclass
from typing import Annotated

import gpkernels as gpk

from .command import command
from .flags import flag, switch
from .run import Run

SIMULATED = (".bed", ".bim", ".fam", ".pheno", ".covar", ".genetic.tsv", ".causal.tsv")


@dataclass
class SimulationFlags:
    samples: Annotated[int, flag("Number of samples.", "N")] = 1000
    snps: Annotated[int, flag("Number of SNPs.", "M")] = 10_000
    h2: Annotated[float, flag("Heritability; of the liability for a binary trait.", "SHARE")] = 0.5
    causal: Annotated[int | None, flag("Causal SNPs per trait; by default 1,000.", "N")] = None
    major_loci: Annotated[int, flag("How many causal SNPs have a large effect.", "N")] = 0
    major_share: Annotated[float, flag("Their share of the genetic variance.", "SHARE")] = 0.5
    traits: Annotated[int, flag("Number of independent traits.", "N")] = 1
    prevalence: Annotated[float | None, flag("Make the traits binary, with this share of cases.", "SHARE")] = None
    family_size: Annotated[int, flag("Full sibs per family; 1 for unrelated samples.", "N")] = 4
    populations: Annotated[int, flag("Number of populations.", "N")] = 1
    fst: Annotated[float, flag("Their divergence.", "FST")] = 0.02
    chromosomes: Annotated[int, flag("Number of chromosomes.", "N")] = 10
    missing_rate: Annotated[float, flag("Share of missing calls.", "SHARE")] = 0.0
    inbred: Annotated[bool, switch("--inbred", "Make fully homozygous lines.")] = False


@command
def simulate(run: Run, settings: SimulationFlags) -> None:
    """Simulate a cohort with LD, families and populations, streaming it to disk.

    Example: gpk simulate --samples 2000 --snps 50000 --h2 0.4 --major-loci 5 --out sim
    """
    run.will_write(*SIMULATED)
    gpk.simulate(**asdict(settings), seed=run.flags.seed, out=run.scratch)
    run.lap("compute")
    run.record["counts"].update(samples=settings.samples, snps=settings.snps)
    run.say(f"Simulated {settings.samples:,} samples at {settings.snps:,} SNPs, with h2 = {settings.h2:g}")
