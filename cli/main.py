"""The entry point. Nothing here imports JAX, so help and usage errors are instant."""

import gc
import os
import sys
from typing import Annotated

import typer

from gpkernels import __version__

from . import blocks, cv, demo, devices, export, fit, grm, gwas, pca, predict, qc, select, simulate
from .command import Command

app = typer.Typer(
    name="gpk",
    help="Genomic prediction with leak-proof cross-validation. Try `gpk demo`.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    cv.cv,
    fit.fit,
    predict.predict,
    export.export,
    select.select,
    gwas.gwas,
    pca.pca,
    pca.project,
    grm.grm,
    qc.qc,
    blocks.blocks,
    simulate.simulate,
    devices.devices,
):
    app.command(cls=Command, no_args_is_help=command not in (demo.demo, devices.devices))(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpkernels {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    # Imports create many objects and no garbage; collecting during them costs a tenth of a short run.
    gc.set_threshold(200_000, 20, 20)
    # A name that the terminal's encoding lacks must not cost a finished run its outputs.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except SystemExit as finished:
        # Outputs are closed by now, and taking JAX apart would cost another tenth.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(finished.code if isinstance(finished.code, int) else 0)
