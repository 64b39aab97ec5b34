"""Real llama.cpp and Ollama, serving a 135M chat model on one thread under the name `MODEL`."""

import re
import shutil
from pathlib import Path

from harness import install
from harness.process import free_port, run
from harness.server import Server

MODEL = "smol"
HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_LLAMA_CPP = "llama.cpp=9222=cpu_mkl*"
_OLLAMA = "ollama=0.24.0=cpu*"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_MODELFILE = '''FROM ./source
PARAMETER num_thread 1
PARAMETER num_ctx 2048
TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
'''


def tokenizer_folder() -> Path:
    """The model's snapshot in `install.HUB_CACHE`, with at least its tokenizer."""
    return install.hub(HUB_MODEL, "config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json")


class Ollama(Server):
    """Serves the models in `store`; by default, the chat model."""

    def __init__(self, store: Path | None = None) -> None:
        store = store or _model_store()
        port = free_port()
        self._program = install.conda(_OLLAMA) / "ollama"
        self._variables = {
            "HOME": str(store),
            "OLLAMA_MODELS": str(store / "models"),
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",
        }
        super().__init__([self._program, "serve"], port, "/", env=self._variables)

    def command(self, *arguments: str | Path) -> str:
        """Runs Ollama's own client against this server."""
        return run([self._program, *arguments], env=self._variables)


class LlamaCpp(Server):
    """llama-server, with any further flags."""

    def __init__(self, *flags: str) -> None:
        program, weights = install.conda(_LLAMA_CPP) / "llama-server", _model_store() / "model.gguf"
        port = free_port()
        command = [str(program), "--model", str(weights), "--alias", MODEL, "--threads", "1", "--ctx-size", "2048"]
        super().__init__(
            [*command, "--host", "127.0.0.1", "--port", str(port), *flags], port, "/health", env=_ONE_THREAD
        )


def _model_store() -> Path:
    """Ollama converts the weights to GGUF, and llama.cpp gets an 8-bit copy, for speed."""

    def fill(store: Path) -> None:
        tokenizer_folder()
        snapshot = install.hub(HUB_MODEL, "generation_config.json", "model.safetensors")
        # Ollama refuses links that leave the model's folder, and a snapshot is made of them.
        shutil.copytree(snapshot, store / "source")
        (store / "Modelfile").write_text(_MODELFILE)
        with Ollama(store) as ollama:
            ollama.command("create", MODEL, "--file", store / "Modelfile")
            (weights,) = re.findall(r"(?m)^FROM (.+)$", ollama.command("show", MODEL, "--modelfile"))
        run([install.conda(_LLAMA_CPP) / "llama-quantize", weights, store / "model.gguf", "Q8_0", "1"])
        shutil.rmtree(store / "source")

    return install.cached("model", (HUB_MODEL, _MODELFILE, _OLLAMA, _LLAMA_CPP), fill)
