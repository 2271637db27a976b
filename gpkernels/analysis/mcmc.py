"""Running Bayes C chains for many tasks until each has converged, with checkpoints."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from ..data.checkpoint import Checkpoint
from ..data.genotypes import Genotypes
from ..data.stream import pad_rows
from ..kernels import bayesc, mesh, sweep
from ..kernels.algebra import Array, algebra
from ..kernels.decode import missing_calls, padded
from ..kernels.instructions import on_cpu
from ..kernels.precision import float64
from ..runtime import import_meanwhile, log, progress
from .chain_layout import LONGEST_STRIDE, Layout

MAX_RHAT, MIN_ESS = 1.05, 100
_FIRST_CHECK, _CHECK_GROWTH, _KEPT_SEGMENTS = 200, 1.5, 3


def tile_size(snps: int) -> int:
    """Large tiles mean fewer steps. But with few SNPs each chain needs triangular solves, which favour small ones."""
    if not on_cpu():
        return 1024 if snps > 1024 else 256
    return 64 if snps < 50_000 else 128


@algebra
def _in_tiles(xp: ModuleType, calls: Array, *, size: int, width: int) -> Array:
    return calls[:, :width].reshape(-1, size, width)


@float64
def load_tiles(
    geno: Genotypes, table: np.ndarray, weights: np.ndarray, size: int, products: sweep.Products
) -> sweep.Tiles:
    """Every sweep would pay for a wider row, so these are padded only to a whole word."""
    count, width = -(-geno.n_snps // size), missing_calls(0, geno.n_samples, geno.hard_calls).shape[1]
    calls = _in_tiles(geno.stream.on_device(count * size), size=size, width=width)
    table = pad_rows(table.astype(np.float32), count * size).reshape(count, size, 4)
    return sweep.prepare_tiles(calls, table, pad_rows(weights.astype(np.float32), padded(geno.n_samples)), products)


@dataclass(frozen=True)
class Schedule:
    """Iterations at which convergence is checked. They cut the run into segments, of which the last few count."""

    ends: tuple[int, ...]
    kept: int

    @classmethod
    def of(cls, iterations: int | None, burn_in: int | None, cap: int) -> "Schedule":
        if iterations is not None:
            return cls((iterations // 4 if burn_in is None else burn_in, iterations), kept=1)
        ends = [_FIRST_CHECK if burn_in is None else burn_in]
        while (following := max(round(ends[-1] * _CHECK_GROWTH), ends[-1] + _FIRST_CHECK)) < cap:
            ends.append(following)
        return cls((min(ends[0], cap // 2), *ends[1:], cap), _KEPT_SEGMENTS if burn_in is None else len(ends))

    def burn_in(self, segment: int) -> int:
        return self.ends[max(segment - self.kept, 0)]


class Posterior(NamedTuple):
    means: bayesc.Sums  # over the kept iterations of all the task's chains
    trace: np.ndarray  # (iterations, chains, quantities), burn-in included
    burn_in: int


def diagnose(draws: np.ndarray) -> dict[str, dict[str, float]]:
    """Rank-normalised split R-hat and bulk ESS (Vehtari et al. 2021); the worst one for genetic values."""
    from arviz_stats.base import array_stats

    def of(values: np.ndarray) -> tuple[float, float]:
        if len(values) < 8 or not np.ptp(values):
            return (np.nan, np.nan) if len(values) < 8 else (1.0, values.size)
        chains = values.T if values.shape[1] > 1 else values[: len(values) // 2 * 2, 0].reshape(2, -1)
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(array_stats.rhat(chains)), float(array_stats.ess(chains))

    rhat, ess = np.array([of(draws[..., k]) for k in range(draws.shape[2])]).T
    named = len(bayesc.TRACED)
    report = {name: {"rhat": rhat[k], "ess": ess[k]} for k, name in enumerate(bayesc.TRACED)}
    return {**report, "genetic_values": {"rhat": rhat[named:].max(), "ess": ess[named:].min()}}


def has_converged(report: dict[str, dict[str, float]]) -> bool:
    watched = [report[name] for name in ("ve", "h2", "genetic_values")]
    return all(item["rhat"] < MAX_RHAT and item["ess"] >= MIN_ESS for item in watched)


def _from_format_1(run: dict[str, Any]) -> dict[str, Any]:
    """There a chain's state ended with the logs of two proposal widths, along the ridge and across it."""
    *state, log_widths = run["state"]
    return {**run, "state": [*state, np.exp(log_widths[:, 0]) / 2]}


@dataclass
class Sampler:
    tiles: sweep.Tiles
    products: sweep.Products
    problem: bayesc.Problem  # `chains` consecutive rows per task
    start: bayesc.State
    chains: int
    schedule: Schedule
    window: np.ndarray | None  # each SNP's window, if their inclusion is wanted
    checkpoint: Checkpoint

    def _zero_sums(self) -> bayesc.Sums:
        shape = self.start.effects.shape
        windows = np.zeros((shape[0], 0 if self.window is None else self.window.max() + 1), np.int32)
        return bayesc.Sums(np.zeros(shape, np.float32), np.zeros(shape, np.int32), windows, 0 * self.start.fixed)  # type: ignore[arg-type]

    def _retiled(self, run: dict[str, Any]) -> dict[str, Any]:
        """The run may have been saved on a device with tiles of another size."""
        shape, snps = self.tiles.diagonal.shape, self.tiles.diagonal.size

        def retile(array: np.ndarray) -> np.ndarray:
            if array.ndim < 3:
                return array
            return pad_rows(array.reshape(len(array), -1).T[:snps], snps).T.reshape(-1, *shape)

        return run | {part: jax.tree.map(retile, run[part]) for part in ("state", "sums", "segments")}

    def _initial(self) -> dict[str, Any]:
        for saved in self.checkpoint.load({1: _from_format_1}):
            log.info(f"Resuming Bayes C at iteration {saved['iteration']:,}")
            return self._retiled(saved)
        return {"iteration": 0, "state": self.start, "sums": self._zero_sums(), "trace": [], "segments": [], "done": {}}

    def _advance(self, run: dict[str, Any], layout: Layout, count: int) -> None:
        wanted = np.array([str(chain // self.chains) not in run["done"] for chain in range(len(self.start.ve))])
        run["trace"].append(layout.advance(run["iteration"], count, run["iteration"] < self.schedule.ends[0], wanted))
        run["iteration"] += count

    def run(self) -> Iterator[tuple[int, Posterior]]:
        """Yield each task's posterior once it has converged. The others never affect when that is."""
        run, ends = self._initial(), self.schedule.ends
        program = bayesc.Program(bool(np.any(self.problem.binary)), self.products)
        layout = Layout(program, self.problem, self.tiles, self.window)
        tasks = len(self.start.ve) // self.chains
        work = self.tiles.diagonal.size * len(self.tiles.weights) * np.sqrt(len(self.start.ve))
        stride = int(np.clip(5e9 / work, 10, LONGEST_STRIDE))
        for segment, end in enumerate(ends):
            if run["iteration"] >= end or len(run["done"]) == tasks:
                continue
            layout.load(run["state"], run["sums"])
            # Any check may be the last, so only the way to the next one can be foreseen.
            stage = (
                f"until the check at {end:,}" if segment and end < ends[-1] else "sampling" if segment else "burn-in"
            )
            with progress(f"Bayes C, {stage}", end - run["iteration"]) as advance:
                while run["iteration"] < end:
                    self._advance(run, layout, count := min(stride, end - run["iteration"]))
                    import_meanwhile("arviz_stats.base")
                    # Every process takes part in collecting, so they must agree on when.
                    due = not mesh.least(not self.checkpoint.due)
                    if due or run["iteration"] == end:
                        run["state"], run["sums"] = layout.collect()
                    if run["iteration"] == end:
                        self._close_segment(run, segment)
                    if due and mesh.is_writer():
                        self.checkpoint.save(run)
                    advance(count)
        for task, (means, iterations, burn_in) in run["done"].items():
            yield int(task), Posterior(bayesc.Sums(*means), self._trace_of(run, int(task))[:iterations], burn_in)

    def _trace_of(self, run: dict[str, Any], task: int) -> np.ndarray:
        return run["trace"][0][:, task * self.chains : (task + 1) * self.chains]

    def _close_segment(self, run: dict[str, Any], segment: int) -> None:
        pooled = [
            a.reshape(len(a) // self.chains, self.chains, *a.shape[1:]).sum(1) for a in map(np.asarray, run["sums"])
        ]
        run["sums"], run["trace"] = self._zero_sums(), [np.concatenate(run["trace"])]
        if segment == 0:
            return
        run["segments"] = [*run["segments"], pooled][-self.schedule.kept :]
        end, burn_in = run["iteration"], self.schedule.burn_in(segment)
        for task in range(len(pooled[0])):
            last = end == self.schedule.ends[-1]
            if str(task) not in run["done"] and (last or has_converged(diagnose(self._trace_of(run, task)[burn_in:]))):
                totals = [sum(part[task] for part in parts) for parts in zip(*run["segments"])]
                run["done"][str(task)] = [total / ((end - burn_in) * self.chains) for total in totals], end, burn_in
