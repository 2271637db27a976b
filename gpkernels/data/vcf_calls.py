"""What a VCF's calls show only when many are seen together."""

from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError, some
from .outputs import PathLike

_LEAST_ALT_CALLS = 20  # fewer may come without a reference call by chance
_MERGED_MISSING, _MERGED_SAMPLES = 0.1, 0.1  # shares of a sample's calls, and of the samples
_LEAST_HOMOZYGOTES, _LEAST_IN_RECORD = 3, 10
_DS_ADVICE = "DS may count the other allele, or be on another scale. Correct it, or read GT with --hard-calls."


@dataclass
class Ploidies:
    """Each sample's ploidy along each chromosome: that of its last call, or before any, of its first. 0 is unknown."""

    first: dict[str, np.ndarray] = field(default_factory=dict)
    _last: dict[str, np.ndarray] = field(default_factory=dict)
    _assumed_diploid: dict[str, np.ndarray] = field(default_factory=dict)

    def fill(self, chromosomes: np.ndarray, ploidy: np.ndarray, needed: np.ndarray) -> np.ndarray:
        """`ploidy` (records, samples), where it is 0, taken from other calls. It is used where `needed`."""
        filled = ploidy.copy()
        for name in dict.fromkeys(chromosomes):
            rows = np.flatnonzero(chromosomes == name)
            first = self.first.setdefault(name, np.zeros(ploidy.shape[1], ploidy.dtype))
            last, assumed = self._last.get(name, first), self._assumed_diploid.setdefault(name, first < 0)
            for row in rows:
                if not ploidy[row].all():
                    filled[row] = np.where(ploidy[row], ploidy[row], last)
                    assumed |= needed[row] & (filled[row] == 0)
                last = filled[row]
                np.copyto(first, last, where=first == 0)
            self._last[name] = last.copy()
        return filled

    @property
    def misjudged(self) -> bool:
        """Whether a sample's first call, which came after some of its dosages, was haploid."""
        return any(np.any(assumed & (self.first[name] == 1)) for name, assumed in self._assumed_diploid.items())


@dataclass
class DosageCheck:
    """However uncertain the imputation, a homozygote's dosage lies within one copy of it."""

    path: PathLike
    homozygotes: np.ndarray = field(default_factory=lambda: np.zeros(2, int))  # with 0 copies, and with 2
    wrong: np.ndarray = field(default_factory=lambda: np.zeros(2, int))
    examples: dict[int, str] = field(default_factory=dict)

    def add(self, counts: np.ndarray, dosages: np.ndarray, places: list[str]) -> None:
        """`counts` (records, samples) come from GT, and are NaN where either field is missing."""
        called = np.array([counts == 0, counts == 2])
        wrong = called & (np.abs(dosages - counts) >= 1)
        called_by_row, wrong_by_row = (np.count_nonzero(mask, axis=2) for mask in (called, wrong))
        self.homozygotes += called_by_row.sum(axis=1)
        self.wrong += wrong_by_row.sum(axis=1)

        def example(row: np.intp, among: np.ndarray) -> str:
            sample = among.argmax()
            return f"{places[row]}: GT has {counts[row, sample]:g} copies of ALT but DS is {dosages[row, sample]:g}"

        for kind in np.flatnonzero(wrong_by_row.any(axis=1)).tolist():
            row = wrong_by_row[kind].argmax()
            self.examples.setdefault(kind, example(row, wrong[kind, row]))
        errors, total = wrong_by_row.sum(axis=0), called_by_row.sum(axis=0)
        if (rows := np.flatnonzero((errors >= _LEAST_IN_RECORD) & (errors > 0.9 * total))).size:
            found = example(rows[0], wrong[:, rows[0]].any(axis=0))
            raise InputError(f"{found}, and {errors[rows[0]]:,} homozygotes of that record disagree so. {_DS_ADVICE}")

    def finish(self) -> None:
        for kind, found in self.examples.items():
            if (wrong := self.wrong[kind]) >= _LEAST_HOMOZYGOTES and 2 * wrong > self.homozygotes[kind]:
                raise InputError(
                    f"{found}, and {wrong:,} of {self.homozygotes[kind]:,} such calls agree no better. {_DS_ADVICE}"
                )


def require_reference_calls(path: PathLike, samples: list[str], tally: np.ndarray) -> None:
    """`tally` (3, samples) counts each sample's reference, other and missing calls."""

    def lacks_them(reference: np.ndarray, other: np.ndarray, missing: np.ndarray) -> np.ndarray:
        # Hybrids and inbred parents may have no reference call, but then they have few gaps.
        gaps = (missing >= _MERGED_MISSING * (other + missing)) | (len(samples) == 1)
        return (reference == 0) & (other >= _LEAST_ALT_CALLS) & gaps

    lacking = lacks_them(*tally) | lacks_them(*tally.sum(axis=1))
    if lacking.mean() > _MERGED_SAMPLES:
        raise InputError(
            f"{path}: {lacking.sum():,} of {len(samples):,} samples ({some(np.array(samples)[lacking], 2)}) have no "
            "homozygous reference call (0/0), as in a file that lists only variant sites or was merged from such "
            "files. Their reference genotypes would be taken for missing. Call the samples jointly or at all sites, "
            "or give --absent-as-ref to read absent calls as 0/0."
        )
