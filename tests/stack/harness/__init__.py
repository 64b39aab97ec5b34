"""Installs, starts and queries the real programs that toktach is tested against.

`install`, `process` and this file import only the standard library, because they create the Python environment.
"""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
