"""Shows how time and memory grow with a sheet's rows, and what a row of 255 options costs `eval`.

usage: rows.py BIN_DIR [--beside BIN_DIR]

It uses the demo model, and needs pandas, openpyxl and pyarrow. The rows repeat a few hundred states, which
are asked once each, so the figures are for the sheet and not for the model. The rows of 255 options all
differ, and `--beside` measures those on another build too. One line of JSON is printed for each command.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from convert import empty_cache, install_packages, run

DEMO = Path(__file__).parent.parent / "demo"
# In a process of its own, since a child's peak memory starts from its parent's.
WRITE_SHEETS = """
import sys, pandas
rows, stem = int(sys.argv[1]), sys.argv[2]
states = [f"Invoice {row % 300} was charged twice." for row in range(rows)]
table = pandas.DataFrame({"id": range(rows), "state": states, "team": "billing", "urgent": False})
table.to_csv(stem + ".csv", index=False)
table.to_excel(stem + ".xlsx", index=False)
table.to_parquet(stem + ".parquet")
"""


def measure(job: str, scratch: Path, *command: str | Path) -> int:
    empty_cache(scratch)
    seconds, memory = run(*command)
    print(json.dumps({"job": job, "s": round(seconds, 2), "peak_mb": round(memory / 1e6)}), flush=True)
    return memory


def many_rows(programs: Path, scratch: Path) -> None:
    for rows in (10_000, 100_000):
        subprocess.run([sys.executable, "-c", WRITE_SHEETS, str(rows), scratch / "rows"], check=True)
        for kind in ("csv", "xlsx", "parquet"):
            asked: list[str | Path] = [scratch / "bundle", scratch / f"rows.{kind}"]
            asked += ["--questions", DEMO / "questions.json"]
            measure(f"eval, {rows} rows of {kind}", scratch, programs / "d3pack", "eval", *asked)
            asked += ["--out", scratch / f"answers.{kind}"]
            measure(f"ask --out, {rows} rows of {kind}", scratch, programs / "d3run", "ask", *asked)


def many_options(programs: Path, scratch: Path) -> None:
    questions, sheet, peaks = scratch / "questions.json", scratch / "options.csv", []
    criteria = dict.fromkeys(str(option) for option in range(255))
    questions.write_text(
        json.dumps({"q": {"type": "choice", "instructions": "Which?", "criteria": criteria}})
    )
    few, many = 200, 1200
    for rows in (few, many):
        sheet.write_text("state,q\n" + "".join(f"Ticket {row},{row % 255}\n" for row in range(rows)))
        command: list[str | Path] = [programs / "d3pack", "eval", scratch / "bundle", sheet]
        peaks.append(
            measure(f"eval, {rows} rows of 255 options", scratch, *command, "--questions", questions)
        )
    print(json.dumps({"build": str(programs), "bytes_per_row": (peaks[1] - peaks[0]) // (many - few)}))


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("bin_dir", type=Path)
    cli.add_argument("--beside", type=Path, action="append", default=[])
    options = cli.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        install_packages([options.bin_dir], scratch)
        flags = ["--size", "demo", "--buckets", "4096", "--patches", "none", "--check", "none"]
        run(options.bin_dir / "d3pack", "convert", *flags, "--out", scratch / "bundle")
        many_rows(options.bin_dir, scratch)
        for programs in [options.bin_dir, *options.beside]:
            many_options(programs, scratch)


if __name__ == "__main__":
    main()
