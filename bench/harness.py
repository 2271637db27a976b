"""Timing whole processes, and printing the comparison."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent.resolve()
GPK = shlex.quote(str(Path(sys.executable).with_name("gpk")))
PYTHON = shlex.quote(sys.executable)
_REPEAT_BELOW_SECONDS, _COMPILING_NEGLIGIBLE_SECONDS = 25, 60
_TIMED_OUT = 124  # the exit status of `timeout`


@dataclass
class Timing:
    seconds: float
    megabytes: float
    output: str
    repeated: float | None = None  # with everything compiled already

    def reported(self, name: str) -> float:
        """A number that the process printed as `name value`."""
        return next(float(line.split()[1]) for line in self.output.splitlines() if line.startswith(f"{name} "))

    def inner(self, name: str = "seconds") -> "Timing":
        """The same run, counting only the part that it timed itself."""
        return Timing(self.reported(name), self.megabytes, self.output)

    def compiling(self) -> "Timing":
        """The first of the two calls that the process timed, which compiles, with the second beside it."""
        return Timing(self.reported("first"), self.megabytes, self.output, self.reported("seconds"))


def run_once(command: str, limit: float = 0) -> Timing:
    """Past a `limit` in seconds, the command is stopped and TimeoutError raised."""
    with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("r") as usage:
        # GNU time reports the command's own peak; wait4 would start from this process's.
        timed = [
            "/usr/bin/time",
            "-f",
            "%M",
            "-o",
            usage.name,
            "timeout",
            "--foreground",
            str(limit),
            "sh",
            "-c",
            command,
        ]
        started = time.perf_counter()
        status = subprocess.run(timed, stdout=output, stderr=subprocess.STDOUT, check=False).returncode
        seconds = time.perf_counter() - started
        output.seek(0)
        if status == _TIMED_OUT:
            raise TimeoutError(command)
        if status:
            raise RuntimeError(f"{command}\n{output.read()[-2000:]}")
        return Timing(seconds, int(usage.read()) / 1024, output.read())


@dataclass
class Bench:
    repeats: int
    rows: list[str] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)

    def typical(self, command: str, before: Callable[[], None] = lambda: None) -> Timing:
        """The median of a few runs; one run if it is long."""
        runs: list[Timing] = []
        while len(runs) < self.repeats and sum(run.seconds for run in runs) < _REPEAT_BELOW_SECONDS:
            before()
            runs.append(run_once(command))
        return sorted(runs, key=lambda run: run.seconds)[(len(runs) - 1) // 2]

    def first_run(self, command: str) -> Timing:
        """With an empty compilation cache each time, and then, unless it is long, once with a full one."""
        with tempfile.TemporaryDirectory() as folder:
            command = f"JAX_COMPILATION_CACHE_DIR={folder}/cache {command}"
            timing = self.typical(command, lambda: shutil.rmtree(f"{folder}/cache", ignore_errors=True))
            if timing.seconds < _COMPILING_NEGLIGIBLE_SECONDS:
                timing.repeated = run_once(command).seconds
        return timing

    def gpk(self, arguments: str) -> Timing:
        return self.first_run(f"{GPK} {arguments} --overwrite --quiet")

    def janusx(self, arguments: str) -> Timing:
        def forget_cached_grm() -> None:
            for path in Path().glob("~*"):
                path.unlink()

        return self.typical(f"jx {arguments} -o jx", forget_cached_grm)

    def compare(self, job: str, ours: Timing, peer: str, theirs: Timing, check: tuple[str, bool] | None = None) -> None:
        """Without `check`, the peer does another job and is only a yardstick."""
        failed = check is not None and not check[1]
        repeated = "" if ours.repeated is None else f"{ours.repeated:.3g}"
        cells = [job, f"{ours.seconds:.3g}", repeated, f"{ours.megabytes:,.0f}", peer, f"{theirs.seconds:.3g}"]
        cells += [
            f"{theirs.megabytes:,.0f}",
            f"{theirs.seconds / ours.seconds:.1f}x",
            "" if check is None else check[0] + " FAILED" * failed,
        ]
        self.rows.append(f"| {' | '.join(cells)} |")
        self.disagreements += [f"{job}, {peer}"] * failed
        print(self.rows[-1], flush=True)


HEADER = "| Job | gpk s | Repeated s | MB | Peer | s | MB | Ratio | Agreement |\n|" + "---|" * 9


def run_jobs(name: str, description: str, *jobs: Callable[[Bench], None]) -> None:
    """Run the jobs named on the command line, and write their table to NAME.md in the working folder."""
    known = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("jobs", nargs="*", help=f"by default all: {', '.join(known)}")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for inputs and outputs")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    chosen = [known[job] for job in arguments.jobs or known]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.folder)
    bench = Bench(arguments.repeats)
    print(HEADER)
    for job in chosen:
        job(bench)
    Path(f"{name}.md").write_text("\n".join([HEADER, *bench.rows, ""]))
    sys.exit(f"Answers differ: {'; '.join(bench.disagreements)}" if bench.disagreements else 0)


def installed(program: str) -> bool:
    if not (found := shutil.which(program) is not None):
        print(f"({program} is not installed, so its rows are left out)", file=sys.stderr)
    return found


def r_peer(job: str, *arguments: object) -> str:
    return f"Rscript {shlex.quote(str(HERE / 'peers.R'))} {job} {' '.join(map(str, arguments))}"


def in_process(job: str, *arguments: object, python: str = PYTHON) -> str:
    return f"PYTHONPATH={shlex.quote(str(HERE.parent))} {python} -m bench.inner {job} {' '.join(map(str, arguments))}"


def within(what: str, difference: float, limit: float) -> tuple[str, bool]:
    return f"{what} within {difference:.1g}", bool(difference <= limit)


def correlated(what: str, correlation: float, least: float) -> tuple[str, bool]:
    return f"{what} r = {correlation:.4f}", bool(correlation >= least)


def reference_data() -> Path | None:
    return Path(os.environ["GPK_REFERENCE_DATA"]).resolve() if "GPK_REFERENCE_DATA" in os.environ else None
