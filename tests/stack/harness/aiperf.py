"""NVIDIA's AIPerf, as an independent measurer of the same requests."""

import json
from pathlib import Path
from typing import Any

from harness import install
from harness.engines import MODEL, tokenizer_folder
from harness.process import Process


def profile(url: str, folder: Path, *, concurrency: int, requests: int, output_tokens: int) -> dict[str, Any]:
    """Streams chat completions of 300 prompt tokens from llama.cpp at `url`, and returns AIPerf's summary."""
    options = {
        "--url": url,
        "--model": MODEL,
        "--tokenizer": tokenizer_folder(),
        "--endpoint-type": "chat",
        "--concurrency": concurrency,
        "--request-count": requests,
        "--isl": 300,
        "--osl": output_tokens,
        "--extra-inputs": json.dumps({"ignore_eos": True, "temperature": 0}),
        "--random-seed": 1,
        "--workers-max": 1,
        "--record-processors": 1,
        "--artifact-dir": folder,
        "--ui": "none",
    }
    command = [str(install.pip("aiperf") / "bin/aiperf"), "profile", "--streaming", "--use-server-token-count"]
    command += ["--use-legacy-max-tokens", "--no-gpu-telemetry", "--no-server-metrics"]
    command += [str(word) for option in options.items() for word in option]
    # It starts services of its own, which a `Process` ends with it.
    with Process(command, cwd=folder) as aiperf:
        if aiperf.popen.wait(timeout=600) != 0:
            raise RuntimeError("AIPerf failed")
    summary: dict[str, Any] = json.loads((folder / "profile_export_aiperf.json").read_text())
    return summary
