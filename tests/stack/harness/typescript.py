"""Checks JSON against the TypeScript types that a project publishes for it."""

import json
from collections.abc import Iterable
from pathlib import Path

from harness import install
from harness.process import run

# JSON holds an enum's values, which TypeScript does not take for the enum itself.
_AS_JSON = """
type Json<T> = 0 extends 1 & T ? any
  : T extends string ? `${T}`
  : T extends object ? { [K in keyof T]: Json<T[K]> }
  : T;
"""


def check_types(folder: Path, package: str, values: Iterable[tuple[str, object]]) -> None:
    """Raises CommandError if a value has a missing, unknown or mistyped field.

    `package` is an npm package, and each value comes with its type, such as `import("x").Y`.
    """
    modules = install.npm(package, "typescript@5.9.3") / "node_modules"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "node_modules").symlink_to(modules)
    checks = [f"({json.dumps(value)}) satisfies Json<{kind}>;" for kind, value in values]
    (folder / "check.ts").write_text("\n".join([_AS_JSON, *checks]))
    options = ["--strict", "--noEmit", "--skipLibCheck", "--module", "preserve", "--target", "es2022"]
    run(["node", modules / "typescript/bin/tsc", *options, "check.ts"], cwd=folder)
