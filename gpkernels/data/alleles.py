"""Which rows of two variant tables may be one variant, judged by names, places and alleles alone."""

import numpy as np
import pandas as pd

from .chromosomes import common_names

UNKNOWN_ALLELES = ["0", "."]
_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
_UNKNOWN = 0
_MOST_WITH_ONE_KEY = 8  # a key that more variants share identifies none of them, and would square the work
_CHROMOSOME_STRIDE = 2**40


def names_alleles(variants: pd.DataFrame) -> bool:
    return not variants[["A1", "A2"]].eq("0").all(axis=None)


def places(first: pd.DataFrame, second: pd.DataFrame) -> list[np.ndarray]:
    """The positions of two tables' variants on one axis, with -1 for an unplaced one."""
    chromosome = pd.concat(common_names(first["CHROM"], second["CHROM"]), ignore_index=True)
    position = np.r_[first["POS"], second["POS"]]
    placed = (position > 0) & (chromosome != "0")
    return np.split(np.where(placed, pd.factorize(chromosome)[0] * _CHROMOSOME_STRIDE + position, -1), [len(first)])


def on_same_chromosomes(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Which of `these` places lie on a chromosome that has one of `those`."""
    return (these >= 0) & np.isin(these // _CHROMOSOME_STRIDE, np.unique(those // _CHROMOSOME_STRIDE))


def _sharing_a_key(reference: pd.DataFrame, cohort: pd.DataFrame) -> pd.DataFrame:
    ids = pd.concat([reference["ID"], cohort["ID"]], ignore_index=True)
    name, place = np.where(ids != ".", pd.factorize(ids)[0], -1), np.concatenate(places(reference, cohort))
    row, ours = np.r_[: len(reference), : len(cohort)], np.arange(len(ids)) < len(reference)

    def join(*keys: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame({"row": row, **{f"key{k}": key for k, key in enumerate(keys)}})
        on = list(table.columns[1:])
        sides = [table[side & (np.min(keys, axis=0) >= 0)] for side in (ours, ~ours)]
        left, right = (side[side.groupby(on)["row"].transform("size") <= _MOST_WITH_ONE_KEY] for side in sides)
        return left.merge(right.rename(columns={"row": "found"}), on=on)[["row", "found"]]

    pairs = pd.concat([join(name, place), join(name), join(place)]).drop_duplicates(ignore_index=True)

    def same(key: np.ndarray) -> np.ndarray:
        return (key[pairs["row"]] >= 0) & (key[pairs["row"]] == key[len(reference) + pairs["found"]])

    return pairs.assign(named=same(name), placed=same(place))


def _agree(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Whether allele pairs match in this order. PLINK writes 0 for an allele that it never saw."""
    unknown = (ours == _UNKNOWN) | (theirs == _UNKNOWN)
    same = ours == theirs
    return (same | unknown).all(axis=0) & ((same & ~unknown).any(axis=0) | same.all(axis=0))


def candidate_pairs(reference: pd.DataFrame, cohort: pd.DataFrame) -> pd.DataFrame:
    """Each reference `row` with each cohort row `found` under its ID (`named`) or at its place (`placed`).

    Where the alleles `agree`, they may do so `swapped` or `flipped` to the other strand. The alleles of a
    `palindromic` SNP cannot show its strand, nor those of an `indel` whether it is the insertion or the deletion.
    """
    pairs = _sharing_a_key(reference, cohort)
    columns = [pd.Series(["0"]), reference["A1"], reference["A2"], cohort["A1"], cohort["A2"]]
    codes, alleles = pd.factorize(pd.concat(columns, ignore_index=True).str.upper().replace(".", "0"))
    complement = alleles.get_indexer(alleles.map(lambda allele: _COMPLEMENT.get(allele, "")))
    complement[_UNKNOWN] = _UNKNOWN
    ours, theirs = (side.reshape(2, -1) for side in np.split(codes[1:], [2 * len(reference)]))
    ours, theirs = ours[:, pairs["row"]], theirs[:, pairs["found"]]
    turned, lengths = complement[theirs], alleles.str.len().to_numpy()
    ways = np.array([_agree(ours, other) for other in (theirs, theirs[::-1], turned, turned[::-1])])
    # One known allele on each side says nothing about the strand: C and G may be the two alleles of one SNP.
    whole = [(side != _UNKNOWN).all(axis=0) for side in (ours, theirs)]
    ways[2:] &= whole[0] | whole[1]
    way, sides = ways.argmax(axis=0), list(zip(whole, (ours, theirs)))
    return pairs.assign(
        agree=ways.any(axis=0),
        swapped=way % 2 == 1,
        flipped=way >= 2,
        palindromic=np.any([known & (complement[one] == two) for known, (one, two) in sides], axis=0),
        indel=np.any([known & (lengths[one] != lengths[two]) for known, (one, two) in sides], axis=0),
    )
