"""Finding the genotyped sample that an ID stands for."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from ..errors import InputError, some
from ..runtime import log
from .lookalikes import loose_ids

REPEAT_ADVICE = "Keep one row per sample; for repeated records, give their mean, and their number as --weights."
_AS_TEXT = "In a spreadsheet or R, read their column as text."
_NO_FAMILY = ("", "0", ".", "NA", "-9")


class HasSamples(Protocol):
    samples: pd.DataFrame


class NoOverlapError(InputError):
    """No ID is genotyped, which may only mean that the table was split at the wrong delimiter."""


def sample_index(samples: pd.DataFrame) -> pd.Index:
    """IID where that identifies a sample, else FID and IID."""
    return pd.Index(samples["IID"]) if samples["IID"].is_unique else pd.MultiIndex.from_frame(samples[["FID", "IID"]])


def samples_and_left_out(cohort: HasSamples | pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The samples in use, and any that filters took out of the same genotypes."""
    return (cohort, None) if isinstance(cohort, pd.DataFrame) else (cohort.samples, getattr(cohort, "left_out", None))


def left_out_after(cohort: HasSamples, kept: np.ndarray, reason: str) -> pd.DataFrame:
    """The FID, IID and reason of every sample taken out, once only these positions are kept."""
    samples, earlier = samples_and_left_out(cohort)
    leaving = samples[["FID", "IID"]].iloc[np.delete(np.arange(len(samples)), kept)].assign(reason=reason)
    return pd.concat([earlier, leaving], ignore_index=True)


def no_overlap(source: object, ids: Sequence, samples: pd.DataFrame) -> InputError:
    return NoOverlapError(
        f"{source}: none of its sample IDs ({some(ids, 3)}) is among the genotyped ones ({some(samples['IID'], 3)}). "
        "Use the IDs of the genotypes: the second column of a .fam file, or the first of a marker table, which needs "
        "a row per sample and not per marker."
    )


def _keys(ids: Sequence[str] | np.ndarray) -> pd.Index:
    """IDs as they are compared: an accent is the same whether or not it is a character of its own."""
    return pd.Index(ids, dtype="str").str.normalize("NFC")


def locate_exactly(samples: pd.DataFrame, iid: Sequence[str], fid: Sequence[str] | None, source: object) -> np.ndarray:
    """Each row's position among `samples`, or -1. FID counts only where IID alone is not enough."""
    known, given = _keys(samples["IID"]), _keys(iid)
    if known.is_unique and (fid is None or given.is_unique):
        return known.get_indexer(given)
    if fid is None:
        raise InputError(
            f"{source} has one ID column, but the IID {known[known.duplicated()][0]!r} occurs in several "
            "families of the genotypes. Give both FID and IID."
        )
    known_pairs = pd.MultiIndex.from_arrays([_keys(samples["FID"]), known])
    if not known_pairs.is_unique:
        raise InputError(f"Sample {known[known_pairs.duplicated()][0]!r} is twice among the genotypes.")
    by_pair = known_pairs.get_indexer(pd.MultiIndex.from_arrays([_keys(fid), given]))
    if not known.is_unique:
        return by_pair
    by_iid = known.get_indexer(given)
    return np.where(np.isin(by_iid, by_pair), by_pair, by_iid)


def _respelled(given: pd.Index, known: pd.Index, source: object, what: str) -> pd.Index:
    """The IDs, with each that lost its zeros, case or punctuation spelled as in the genotypes."""
    if not len(strangers := given[known.unique().get_indexer(given) < 0].unique()):
        return given
    originals = known.unique()
    pairs = pd.DataFrame({"listed": strangers, "key": loose_ids(strangers)}).merge(
        pd.DataFrame({"genotyped": originals, "key": loose_ids(originals)})
    )
    if (pairs := pairs[pairs["key"] != ""]).empty:
        return given
    contested = pairs["key"].duplicated(keep=False) | pairs["genotyped"].isin(given)
    if contested.any():
        rivals = pairs[pairs["key"] == pairs["key"][contested].iloc[0]]
        listed = dict.fromkeys([*rivals["listed"], *rivals["genotyped"][rivals["genotyped"].isin(given)]])
        raise InputError(
            f"{source}: its {what} {some(listed)} and the genotyped {some(rivals['genotyped'].unique())} differ only "
            "in leading zeros, case or punctuation, and do not pair one to one. Write each as the genotypes do, "
            "and delete the rows of samples that are not genotyped."
        )
    log.info(
        f"{source}: {len(pairs):,} {what} are joined to genotyped ones that differ in leading zeros, case or "
        f"punctuation, such as {pairs['listed'].iloc[0]!r} to {pairs['genotyped'].iloc[0]!r}"
    )
    spelling = dict(zip(pairs["listed"], pairs["genotyped"]))
    return pd.Index([spelling.get(name, name) for name in given], dtype="str")


def _refuse_damaged(strangers: pd.Index, unlisted: pd.Index, source: object) -> None:
    """IDs that lost too much to be joined, given those of each side that found no partner."""
    if not (len(strangers) and len(unlisted)):
        return
    rounded = strangers[strangers.str.fullmatch(r"\d([.,]\d+)?[eE]\+\d+")]
    if len(rounded) and unlisted.str.fullmatch(r"\d{5,}|\d+[eE]\d+").any():
        raise InputError(
            f"{source}: {len(rounded):,} of its IDs are in scientific notation, such as {rounded[0]!r}. "
            f"Export them again. {_AS_TEXT}"
        )

    def without_accents(ids: pd.Index) -> dict[str, str]:
        latin = ids[ids.str.contains("[A-Za-z]") & ids.str.contains("[^ ->@-~]")]
        return dict(zip(latin.str.replace("[^ -~]", "?", regex=True), latin))

    listed, genotyped = without_accents(strangers), without_accents(unlisted)
    if shared := sorted(listed.keys() & genotyped.keys()):
        raise InputError(
            f"{source}: its ID {listed[shared[0]]!r} and the genotyped {genotyped[shared[0]]!r} differ only in "
            "accented letters, as after a change of encoding. Save both files as UTF-8, or delete that row."
        )


def _refuse_other_families(matched: pd.DataFrame, fid: pd.Index, source: object) -> None:
    """`fid` is what the table gives for each of the `matched` samples."""
    differs = np.flatnonzero(fid != _keys(matched["FID"]))
    listed, genotyped, iid = fid[differs], _keys(matched["FID"].iloc[differs]), matched["IID"].iloc[differs]
    ours, theirs, own = map(loose_ids, (genotyped, listed, iid))
    # Programs that need an FID and have none write 0, or the IID again.
    real = ~listed.isin(_NO_FAMILY) & ~genotyped.isin(_NO_FAMILY) & (ours != own) & (theirs != own)
    if (clashes := np.flatnonzero(real & (ours != theirs))).size:
        first = clashes[0]
        raise InputError(
            f"{source}: {len(clashes):,} of its IIDs are under another FID than in the genotypes, such as "
            f"{iid.iloc[first]!r} in {listed[first]!r} and not {genotyped[first]!r}. If they are the same samples, "
            "correct the FIDs or delete their column; if not, delete those rows."
        )


def locate(
    cohort: HasSamples | pd.DataFrame,
    iid: Sequence[str],
    fid: Sequence[str] | None,
    source: object,
    check_families: bool = True,
) -> np.ndarray:
    """Each row's position among the cohort's samples, or -1. IDs that a spreadsheet altered are joined if safe."""
    samples, left_out = samples_and_left_out(cohort)
    everyone = samples[["FID", "IID"]]
    if left_out is not None:
        # A sample that a filter took out still claims its own row, which might otherwise go to a lookalike.
        claims = left_out if fid is not None else left_out[~left_out["IID"].isin(samples["IID"])].drop_duplicates("IID")
        everyone = pd.concat([everyone, claims[["FID", "IID"]]], ignore_index=True)
    known = _keys(everyone["IID"])
    given, families = _respelled(_keys(iid), known, source, "IDs"), None if fid is None else _keys(fid)
    if families is not None and not known.is_unique:
        families = _respelled(families, _keys(everyone["FID"]), source, "FIDs")
    positions = locate_exactly(everyone, given, families, source)
    joined = (positions >= 0) & (positions < len(samples))
    if families is not None and check_families:
        _refuse_other_families(samples.iloc[positions[joined]], families[joined], source)
    _refuse_damaged(given[positions < 0], known[: len(samples)].delete(positions[joined]), source)
    return np.where(joined, positions, -1)
