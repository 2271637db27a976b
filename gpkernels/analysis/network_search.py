"""The greedy search of EBMC (Cooper et al. 2010) over rules and augmented naive Bayes networks."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit, log_expit

from ..data.genotypes import Genotypes
from ..data.stream import pad_rows
from ..kernels.prequential import Cases, score_gains

STATES = 4  # 0, 1 or 2 copies of A1, or missing
LONGEST_RULE = 6  # 4,096 cells
_LEAST_GAIN = 1e-6

# A child of the target, last, after its other parents.
Family = tuple[int, ...]


def read_states(geno: Genotypes, snps: Sequence[int] | np.ndarray) -> np.ndarray:
    """(samples, these SNPs)."""
    return geno.subset(snps=np.asarray(snps, int)).to_numpy(np.arange(STATES)).astype(int)


def cell_of(states: np.ndarray) -> np.ndarray:
    """One number per row for the joint state of the columns; the last column varies fastest."""
    return states @ STATES ** np.arange(states.shape[1])[::-1]


def snps_of(families: Sequence[Family]) -> list[int]:
    return list(dict.fromkeys(snp for family in families for snp in family))


def _earlier_equals(keys: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each entry, how many `counted` entries before it have the same key."""
    order = np.argsort(keys, kind="stable")
    before = np.cumsum(counted[order]) - counted[order]
    result = np.empty(len(keys))
    result[order] = before - before[np.searchsorted(keys[order], keys[order])]
    return result


def _simpler(families: list[Family]) -> Iterator[list[Family]]:
    """Every network with one arc fewer. Without the arc from the target, a family says nothing about it."""
    for i, family in enumerate(families):
        yield families[:i] + families[i + 1 :]
        for parent in family[:-1]:
            yield [*families[:i], tuple(snp for snp in family if snp != parent), *families[i + 1 :]]


class NetworkSearch:
    """Scores networks by how well they predict each of `samples` from those before it.

    `y` and `offset` are in the same order; `offset` is a log likelihood ratio from outside the network.
    """

    def __init__(
        self, geno: Genotypes, samples: np.ndarray, y: np.ndarray, offset: np.ndarray, pess: float, enp: float
    ) -> None:
        self.geno, self.samples, self.y, self.offset, self.pess = geno, samples, y.astype(int), offset, pess
        self.usable = geno.variances > 0
        # Above one half, the prior would reward a SNP for merely being there.
        self.inclusion = min(enp / max(int(self.usable.sum()), 1), 0.5)
        self._states: dict[int, np.ndarray] = {}
        self._odds: dict[Family, np.ndarray] = {}

    def _cells(self, snps: Family) -> np.ndarray:
        states = np.empty((len(self.y), len(snps)), int)
        for column, snp in enumerate(snps):
            if snp not in self._states:
                self._states[snp] = read_states(self.geno, [snp])[self.samples, 0]
            states[:, column] = self._states[snp]
        return cell_of(states)

    def _prior_count(self, snps: int) -> float:
        """BDeu spreads `pess` evenly over the joint states of the target and this many SNPs."""
        return self.pess / (2 * STATES**snps)

    def _rule_odds(self, rule: Family) -> np.ndarray:
        """Each sample's log-odds from the earlier samples in its cell."""
        if rule not in self._odds:
            cells, prior = self._cells(rule), self._prior_count(len(rule))
            cases, controls = (_earlier_equals(cells, counted) + prior for counted in (self.y, 1 - self.y))
            self._odds[rule] = np.log(cases / controls)
        return self._odds[rule]

    def _evidence(self, families: list[Family]) -> np.ndarray:
        """By Bayes' rule, a child's likelihood ratio is the odds with it over the odds with its parents alone."""
        return sum((self._rule_odds(family) - self._rule_odds(family[:-1]) for family in families), self.offset)

    def score(self, families: list[Family], rule: Family = ()) -> float:
        """Prequential log-likelihood plus log prior, for children `families` and parents `rule` of the target."""
        log_odds = self._evidence(families) + self._rule_odds(rule)
        k, m = len(snps_of([*families, rule])), self.usable.sum()
        log_prior = k * np.log(self.inclusion) + (m - k) * np.log1p(-self.inclusion)
        return float(log_expit((2 * self.y - 1) * log_odds).sum() + log_prior)

    def gains(self, families: list[Family], rule: Family) -> np.ndarray:
        """Per SNP, what adding it to the rule adds to the log-likelihood. One pass."""
        sign, evidence, cells = 2 * self.y - 1, self._evidence(families), self._cells(rule)
        margin = sign * (evidence + self._rule_odds(rule))
        order, rows = np.argsort(cells, kind="stable"), self.geno.stream.width
        counter = np.uint32 if rows < 2**16 else np.uint64
        same_cell = np.diff(cells[order], prepend=-1) == 0
        cases = Cases._make(
            [
                pad_rows(self.samples[order].astype(np.int32) + 1, rows) - 1,
                pad_rows(same_cell.astype(counter) * counter(np.iinfo(counter).max), rows),
                pad_rows((self.y[order] * (np.iinfo(counter).bits // 2)).astype(counter), rows),
                np.concatenate([expit(margin)[order], np.ones(rows - len(order))]).astype(np.float32),
                pad_rows(np.exp(log_expit(margin) - sign * evidence)[order].astype(np.float32), rows),
            ]
        )
        shared = cases, np.float32(self._prior_count(len(rule) + 1))
        stream = self.geno.stream
        return stream.map("Searching for a network", score_gains, shared=shared, tile=stream.tile_rows(2**23))

    def _grow_rule(self, families: list[Family]) -> Family:
        rule: Family = ()
        while len(rule) < LONGEST_RULE:
            free = self.usable.copy()
            free[snps_of([*families, rule])] = False
            if not free.any():
                break
            longer = (*rule, int(np.flatnonzero(free)[np.argmax(self.gains(families, rule)[free])]))
            if self.score(families, longer) < self.score(families, rule) + _LEAST_GAIN:
                break
            rule = longer
        return rule

    def prune(self, families: list[Family]) -> list[Family]:
        """Remove the arc whose loss helps most, for as long as one does."""
        while families:
            best = max(_simpler(families), key=self.score)
            if self.score(best) < self.score(families) + _LEAST_GAIN:
                break
            families = best
        return families

    def run(self) -> list[Family]:
        families: list[Family] = []
        while rule := self._grow_rule(families):
            # The equivalent network: each SNP of the rule is a child of the target and of those before it.
            families = self.prune(families + [rule[: i + 1] for i in range(len(rule))])
        return families

    def _final_odds(self, rule: Family) -> np.ndarray:
        cells, prior = self._cells(rule), self._prior_count(len(rule))
        cases, controls = (np.bincount(cells, counted, STATES ** len(rule)) + prior for counted in (self.y, 1 - self.y))
        return np.log(cases / controls)

    @property
    def prior_log_odds(self) -> float:
        return float(self._final_odds(())[0])

    def log_ratios(self, family: Family) -> np.ndarray:
        """ln P(child | parents, case) / P(child | parents, control) from all the samples, by `cell_of`."""
        return self._final_odds(family) - self._final_odds(family[:-1]).repeat(STATES)
