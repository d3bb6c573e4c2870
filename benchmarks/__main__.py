"""Run every benchmark, or those named, one after the other."""

import pkgutil
import subprocess
import sys
import time
from pathlib import Path

from logisched_cli.output import print_table, say

FOLDER = Path(__file__).parent


def benchmark_names() -> list[str]:
    """The modules here that are programs; the rest are their helpers."""
    modules = (module.name for module in pkgutil.iter_modules([str(FOLDER)]) if not module.ispkg)
    guard = '\nif __name__ == "__main__":'
    return [m for m in modules if m != "__main__" and guard in (FOLDER / f"{m}.py").read_text()]


def main(names: list[str]) -> int:
    """Return 1 if any benchmark failed or missed a target."""
    known = benchmark_names()
    if unknown := set(names) - set(known):
        say(f"No benchmark is called {', '.join(unknown)}. Choose from: {', '.join(known)}")
        return 2
    rows = []
    for name in names or known:
        say(f"\n== {name}")
        started = time.monotonic()
        code = subprocess.call([sys.executable, "-m", f"benchmarks.{name}"])
        rows.append([name, f"{time.monotonic() - started:.0f} s", "FAILED" if code else "passed"])
    print_table(["Benchmark", "Took", "Outcome"], rows, "\nAll benchmarks")
    return int(any(outcome == "FAILED" for *_, outcome in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
