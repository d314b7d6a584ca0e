"""Where the experiments write by default, whichever folder they are run from."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FIGURES = ROOT / "docs" / "figures"
OUTPUT = ROOT / "output"
