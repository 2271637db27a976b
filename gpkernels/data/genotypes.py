"""The one genotype type."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, require_choice
from ..kernels import decode, products
from ..kernels.algebra import Array, algebra
from ..kernels.instructions import on_one_cpu
from ..runtime import in_threads, log, progress, require_memory
from . import plan
from .call_coding import CODINGS, CallCoding, as_counts, refuse_inbred_codes, refuse_relationships
from .joining import left_out_after
from .sources import Encoded, SampleSubset, Source
from .stream import Stream, pad_rows

SAMPLE_DEFAULTS = {"FID": "0", "IID": "", "father": "0", "mother": "0", "sex": "0", "phenotype": "-9"}
VARIANT_DEFAULTS = {"CHROM": "0", "ID": ".", "CM": 0.0, "POS": 0, "A1": "0", "A2": "0"}
COUNTS = np.array([0, 1, 2, np.nan], np.float32)
ANY_OTHER_ALLELE = ("<NON_REF>", "<*>", "<X>")
PLACEHOLDERS = (*ANY_OTHER_ALLELE, "*")  # `*` is a deletion that has its own record


def complete(table: pd.DataFrame, defaults: dict[str, Any]) -> pd.DataFrame:
    """A sample or variant table with every standard column, in order."""
    absent = {name: value for name, value in defaults.items() if name not in table}
    types = {name: type(value) for name, value in defaults.items()}
    return table.assign(**absent)[list(defaults)].astype(types).reset_index(drop=True)


def centred_table(frequencies: np.ndarray, scale: np.ndarray | float = 1.0) -> np.ndarray:
    """The lookup table for (x - 2p) * scale, with missing calls at the mean."""
    table = np.zeros((len(frequencies), 4))
    table[:, :3] = (np.arange(3) - 2 * frequencies[:, None]) * np.reshape(scale, (-1, 1))
    return table


def has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool(np.any(values > np.floor(values)))


def frame_values(frame: pd.DataFrame) -> np.ndarray:
    if len(text := frame.select_dtypes(exclude=["number", "bool"]).columns):
        raise InputError(
            f"Genotypes must be a numeric samples by SNPs matrix, but column {text[0]!r} is not numeric. "
            "Put sample IDs in the index."
        )
    # Nullable columns would otherwise give objects.
    values = frame.to_numpy()
    return frame.to_numpy(float, na_value=np.nan) if values.dtype == object else values


@algebra
def _into_strips(xp: ModuleType, u: Array, *, strips: int, width: int) -> Array:
    return xp.pad(u.astype(np.float32), ((0, strips * width - len(u)), (0, 0))).reshape(strips, width, -1)


@algebra
def _out_of_strips(xp: ModuleType, total: Array, *, samples: int) -> Array:
    return total.swapaxes(1, 2).reshape(-1, total.shape[1])[:samples]


class Genotypes:
    """Counts of allele A1 for samples at SNPs, kept packed. Subsets are views.

    `samples` has the columns of a .fam file and `variants` those of a .bim file.
    """

    def __init__(
        self,
        source: Source,
        samples: pd.DataFrame,
        variants: pd.DataFrame,
        index: np.ndarray | None = None,
        coding: CallCoding | None = None,
        records: pd.DataFrame | None = None,
    ) -> None:
        self.samples, self.coding = samples, coding or CallCoding()
        self.source_variants = variants  # a row for each of the source's, whether or not it is in this view
        self.source_records = records  # likewise: its RECORD in the file, and the END of a reference block or 0
        self.left_out: pd.DataFrame | None = None  # FID, IID and reason of the samples that are not in this view
        self.stream = Stream(source, np.arange(len(variants)) if index is None else index, len(samples))

    @classmethod
    def from_file(
        cls,
        path: object,
        source: Source,
        samples: pd.DataFrame,
        variants: pd.DataFrame,
        coding: CallCoding | None = None,
        records: pd.DataFrame | None = None,
    ) -> Genotypes:
        """A file's SNPs. Rows that only stand in for other alleles stay in the source, where matching finds them."""
        real = ~variants["A1"].isin(PLACEHOLDERS).to_numpy()
        if not real.any():
            raise InputError(f"{path} has no variants, only reference blocks or placeholders such as <NON_REF>.")
        if not real.all():
            log.info(f"{path}: {np.sum(~real):,} reference blocks and alleles such as <NON_REF> and * are not SNPs")
        return cls(source, samples, variants, np.flatnonzero(real), coding, records)

    @classmethod
    def from_matrix(
        cls,
        matrix: Any,
        samples: pd.DataFrame | None = None,
        variants: pd.DataFrame | None = None,
        *,
        coding: str = "auto",
    ) -> Genotypes:
        """From A1 counts or dosages (samples, SNPs) in [0, 2], with NaN for missing.

        A DataFrame's index and columns become the sample and variant IDs. `coding` is `0/1/2`, `-1/0/1`, or `0/1`
        for the two homozygotes of inbred lines. `auto` is 0/1/2, and refuses a matrix that seems to be anything else.
        """
        require_choice("coding", coding, ["auto", *CODINGS])
        values = frame_values(matrix) if isinstance(matrix, pd.DataFrame) else np.asarray(matrix)
        if values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
            raise InputError(f"Genotypes must be a numeric samples by SNPs matrix; got {values.dtype} {values.shape}.")
        labels = matrix.axes if isinstance(matrix, pd.DataFrame) else [range(size) for size in values.shape]
        samples = pd.DataFrame({"IID": list(labels[0])}) if samples is None else samples
        variants = pd.DataFrame({"ID": list(labels[1])}) if variants is None else variants
        if (len(samples), len(variants)) != values.shape:
            raise InputError(
                f"The matrix is {values.shape}, but {len(samples)} samples and {len(variants)} variants are named."
            )
        if unstated := coding == "auto":
            refuse_relationships(values)
            coding = "0/1/2"
        step, (low, high) = max(1, 2**22 // len(values)), CODINGS[coding]
        blocks = [values[:, start : start + step].T for start in range(0, values.shape[1], step)]
        for block in blocks:
            if (outside := block[(block < low) | (block > high)]).size:
                raise InputError(
                    f"Genotypes must count allele A1, from {low} to {high} with NaN for missing; found {outside[0]}."
                    + (" If the codes are -1/0/1, add 1." if outside[0] == -1 else "")
                )
        packed = not any(has_fractions(as_counts(block, coding)) for block in blocks)
        if packed and unstated:
            refuse_inbred_codes(
                blocks,
                "Give gpk.Genotypes.from_matrix(matrix, coding='0/1') if 0 and 1 are the two homozygotes, as in "
                "inbred lines, or coding='0/1/2' if 1 is a heterozygote.",
            )
        calls = Encoded(np.concatenate([decode.encode(as_counts(block, coding), packed) for block in blocks]))
        tables = complete(samples, SAMPLE_DEFAULTS), complete(variants, VARIANT_DEFAULTS)
        return cls(calls, *tables, coding=CallCoding(coding))

    def __repr__(self) -> str:
        return f"Genotypes({self.n_samples:,} samples, {self.n_snps:,} SNPs)"

    @property
    def n_samples(self) -> int:
        return len(self.samples)

    @property
    def n_snps(self) -> int:
        return len(self.stream.index)

    @property
    def hard_calls(self) -> bool:
        return self.stream.source.packed

    def require_hard_calls(self, method: str) -> None:
        if not self.hard_calls:
            raise InputError(
                f"{method} needs hard calls (0, 1 or 2), but these genotypes are dosages. "
                "With a VCF or .pgen, add --hard-calls."
            )

    @cached_property
    def variants(self) -> pd.DataFrame:
        if np.array_equal(self.stream.index, np.arange(len(self.source_variants))):
            return self.source_variants
        return self.source_variants.iloc[self.stream.index].reset_index(drop=True)

    def subset(
        self,
        samples: Sequence | np.ndarray | slice | None = None,
        snps: Sequence | np.ndarray | slice | None = None,
        reason: str = "subset",
    ) -> Genotypes:
        """A view of the samples and SNPs picked by position, mask or slice, in the order given."""
        source, table, index = self.stream.source, self.samples, self.stream.index
        if samples is not None:
            chosen = np.arange(self.n_samples)[samples]
            if not np.array_equal(chosen, np.arange(self.n_samples)):
                source = SampleSubset(source, chosen, len(self.source_variants))
                table = table.iloc[chosen].reset_index(drop=True)
        picked = slice(None) if snps is None else snps
        view = Genotypes(source, table, self.source_variants, index[picked], self.coding, self.source_records)
        view.left_out = self.left_out if table is self.samples else left_out_after(self, chosen, reason)
        if table is self.samples:
            view.stream = self.stream.subset(picked)
            if "sums" in self.__dict__:
                view.sums = self.sums[:, picked]
        return view

    @cached_property
    def sums(self) -> np.ndarray:
        """Per SNP (3, SNPs): the number of calls, their sum and their sum of squares."""
        if not (on_one_cpu() and self.hard_calls and self.n_snps):
            return np.array(self.stream.map("Counting alleles", decode.call_sums), float)

        # Counting bits takes NumPy less time than JAX needs to compile it.
        def count(snps: slice) -> decode.CallSums:
            calls = self.stream.source.rows(self.stream.index[snps])
            return decode.packed_sums(np, calls if calls.shape[1] % 2 else calls.view(np.uint64))

        step, parts = max(2**22 // self.n_samples, 512), []
        with progress("Counting alleles", self.n_snps) as advance:
            for part in in_threads(count, [(slice(start, start + step),) for start in range(0, self.n_snps, step)]):
                parts.append(part)
                advance(len(part.called))
        return np.concatenate(parts, axis=1, dtype=float)

    @cached_property
    def frequencies(self) -> np.ndarray:
        """Frequency of A1 among the calls; 0 for a SNP with none."""
        return self.sums[1] / np.maximum(2 * self.sums[0], 1)

    @cached_property
    def variances(self) -> np.ndarray:
        """Variance of each SNP after imputing its mean; exactly 0 where all calls agree."""
        _, total, squares = self.sums
        spread = squares - 2 * self.frequencies * total
        return np.where(spread > 1e-10 * squares, spread / self.n_samples, 0.0)

    @property
    def missing_rates(self) -> np.ndarray:
        return (self.n_samples - self.sums[0]) / self.n_samples

    def _table(self, table: np.ndarray | None, dtype: type = np.float32) -> np.ndarray:
        table = centred_table(self.frequencies) if table is None else table
        return np.broadcast_to(np.asarray(table, dtype), (self.n_snps, 4))

    def pad_samples(self, values: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """`values` with zero rows for the padding samples of a decoded tile."""
        return pad_rows(np.asarray(values, dtype), self.stream.width)

    def dot(self, v: np.ndarray, table: np.ndarray | None = None) -> np.ndarray:
        """X V for V (SNPs,) or (SNPs, k). X is decoded through `table`, by default centred."""
        columns = np.asarray(v, np.float32).reshape(self.n_snps, int(np.prod(v.shape[1:])))
        zero = np.zeros((columns.shape[1], self.stream.width))
        total = self.stream.sum("Scoring samples", products.add_x_v, zero, (self._table(table), columns))
        return total[:, : self.n_samples].T.reshape(self.n_samples, *v.shape[1:]).copy()

    def t_dot(self, u: np.ndarray, table: np.ndarray | None = None) -> np.ndarray:
        """X'U, in float32, for U (samples,) or (samples, k)."""
        columns = self.pad_samples(u.reshape(self.n_samples, -1))
        result = self.stream.map("Scanning SNPs", products.xt_u, (self._table(table),), (columns,))
        return result.reshape(self.n_snps, *u.shape[1:])

    def gram_dot(self, u: Array, table: np.ndarray, label: str = "Genotype products", apart: tuple = ()) -> Array:
        """X X'U on the device for U (samples, k), in one pass. `table` must be linear in the count.

        `apart` is a number for each SNP and one for each column, which then leaves out the SNPs that have its number.
        """
        strips = -(-self.stream.width // plan.strip_width(self.stream.width))
        width = decode.padded(-(-self.stream.width // strips))
        like, tile = np.zeros((strips, u.shape[1], width)), self.stream.tile_rows(2**21 * strips)
        by_strip = _into_strips(u, strips=strips, width=width)
        per_snp, shared = (self._table(table), *apart[:1]), (by_strip, *apart[1:])
        kernel: Any = products.add_x_xt_u_apart if apart else products.add_x_xt_u
        total = self.stream.sum_on_device(label, kernel, like, per_snp, shared, tile)
        return _out_of_strips(total, samples=self.n_samples)

    def gram_diagonal(self, table: np.ndarray) -> np.ndarray:
        zero = np.zeros(self.stream.width)
        return self.stream.sum("Own relationships", products.add_squares, zero, (self._table(table),))[: self.n_samples]

    def to_numpy(self, table: np.ndarray = COUNTS, dtype: type = np.float32) -> np.ndarray:
        """The whole matrix (samples, SNPs), by default as A1 counts with NaN for missing."""
        size = self.n_samples * self.n_snps * np.dtype(dtype).itemsize
        require_memory(size, f"A dense matrix of {self}", "Use fewer SNPs, with --select or --extract.")
        result: np.ndarray = np.empty((self.n_snps, self.n_samples), dtype)
        values, tile = self._table(table, dtype), self.stream.tile_rows()
        for start in range(0, self.n_snps, tile):
            part = slice(start, start + tile)
            decoded = decode.decode_tile(self.stream.read(part, tile), pad_rows(values[part], tile))
            result[part] = np.asarray(decoded)[: len(values[part]), : self.n_samples]
        return result.T


def as_genotypes(genotypes: Any) -> Genotypes:
    return genotypes if isinstance(genotypes, Genotypes) else Genotypes.from_matrix(genotypes)
