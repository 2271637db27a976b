"""Helpers that tests of every layer share."""

import re

import jax
import numpy as np
import pandas as pd
import pytest

cpu_only = pytest.mark.skipif(jax.default_backend() != "cpu", reason="of a route or a memory plan that only a CPU has")


def read_tsv(path, **options):
    text = dict.fromkeys(["FID", "IID", "CHROM", "ID", "size", "fold"], str)
    return pd.read_csv(path, sep="\t", dtype=text, keep_default_na=False, na_values=["NA"], **options)


def centred(genotypes, among=slice(None)):
    """The float64 matrix less its column means `among` some samples, with missing calls at that mean."""
    x = genotypes.to_numpy(dtype=np.float64)
    return np.nan_to_num(x - np.nansum(x[among], axis=0) / np.maximum((~np.isnan(x[among])).sum(axis=0), 1))


def projection(covariance, fixed):
    inverse = np.linalg.inv(covariance)
    return inverse - inverse @ fixed @ np.linalg.solve(fixed.T @ inverse @ fixed, fixed.T @ inverse)


def generalised_least_squares(x, y, fixed, covariance):
    """Each column's effect, standard error and degrees of freedom, with the covariance known up to a factor."""
    p, dof = projection(covariance, fixed), len(y) - fixed.shape[1] - 1
    information, score = np.sum(x * (p @ x), axis=0), y @ p @ x
    return score / information, np.sqrt((y @ p @ y - score**2 / information) / dof / information), dof


def lower_for_cuda(function, *arguments):
    """The program for an NVIDIA GPU, having checked that no float32 product would run as TF32."""
    with jax.enable_x64(True):
        text = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments)
    program = text.mlir_module()
    for line in program.splitlines():
        if re.search(r"stablehlo\.(dot_general|convolution)\b", line) and re.search(r": \(tensor<[^>]*f32>", line):
            assert "HIGHEST, HIGHEST" in line or "algorithm" in line, f"float32 product at default precision: {line}"
    return program
