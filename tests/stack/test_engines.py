"""Real llama.cpp and Ollama answer the official clients through toktach, which agrees with their own figures."""

import statistics
from concurrent.futures import ThreadPoolExecutor

import ollama
import openai
import pytest

from harness import clients
from harness.engines import MODEL, LlamaCpp, tokenizer_folder
from harness.process import wait_until
from harness.server import http
from harness.sidecar import Scrape, Sidecar

SHARED_APIS = ["openai_chat", "openai_completions", "openai_responses", "anthropic_messages"]
ENGINES_AND_APIS = [("llama_cpp", api) for api in SHARED_APIS] + [
    ("ollama_engine", api) for api in [*SHARED_APIS, "ollama_chat", "ollama_generate"]
]


@pytest.fixture
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def sidecar(engine):
    with Sidecar("--upstream", engine.url) as running:
        yield running


@pytest.mark.parametrize("streamed", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize(("engine", "api"), ENGINES_AND_APIS, indirect=["engine"])
def test_counts_equal_the_engines(sidecar, api, streamed):
    reply = getattr(clients, api)(sidecar.url, 32, streamed)

    assert reply.output_tokens == 32
    assert len(reply.text.split()) > 10
    scrape = sidecar.settled(1)
    assert scrape.total("requests_total", model=MODEL, api=api, outcome="ok") == 1
    assert scrape.total("input_tokens_total", count_source="engine") == reply.input_tokens
    assert scrape.total("output_tokens_total", count_source="engine") == reply.output_tokens
    assert scrape.count("end_to_end_tokens_per_second") == 1
    assert scrape.count("time_to_first_token_seconds") == streamed
    assert scrape.count("output_tokens_per_second") == streamed, scrape.skipped()
    if reply.speed is not None:
        assert scrape.mean("engine_output_tokens_per_second") == pytest.approx(reply.speed, rel=1e-3)


@pytest.mark.parametrize(
    ("engine", "api"), [("llama_cpp", "openai_chat"), ("ollama_engine", "ollama_chat")], indirect=["engine"]
)
def test_output_speed_is_within_a_tenth_of_the_engines(sidecar, api):
    """Each reply is compared with the engine's figure for that same reply, so the machine's pace cancels out."""
    ratios, earlier = [], 0
    for run in range(1, 6):
        reply = getattr(clients, api)(sidecar.url, 100, True)
        assert reply.output_tokens == 100
        speeds = sidecar.settled(run).total("output_tokens_per_second_sum")
        ratios.append((speeds - earlier) / reply.speed)
        print(f"toktach {speeds - earlier:.2f} tok/s, engine {reply.speed:.2f}, ratio {ratios[-1]:.4f}")
        earlier = speeds

    assert statistics.median(ratios) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("engine", ["llama_cpp"], indirect=True)
def test_cached_prompt_tokens_equal_the_engines(sidecar):
    request = {"model": MODEL, "prompt": "A prompt that is sent twice is cached the second time.", "max_tokens": 2}
    replies = [http.post(f"{sidecar.url}/v1/completions", json=request).json() for _ in range(2)]

    cached = sum(reply["timings"]["cache_n"] for reply in replies)
    assert cached > 0
    assert sidecar.settled(2).total("cached_input_tokens_total") == cached


def test_the_models_tokenizer_recovers_the_count_that_ollama_leaves_out(ollama_engine):
    with Sidecar("--upstream", ollama_engine.url, "--tokenizer", tokenizer_folder()) as sidecar:
        client = openai.OpenAI(base_url=f"{sidecar.url}/v1", api_key="unused")
        messages = [{"role": "user", "content": clients.PROMPT}]
        chunks = list(
            client.chat.completions.create(model=MODEL, messages=messages, max_tokens=32, temperature=0, stream=True)
        )

        assert chunks[-1].choices[0].finish_reason == "length"
        assert not any(chunk.usage for chunk in chunks)
        assert sidecar.settled(1).total("output_tokens_total", count_source="tokenizer") == 32


def assert_only_input_is_measured(scrape, input_tokens):
    assert input_tokens > 0
    assert scrape.total("requests_total", api="embeddings", outcome="ok") == 1
    assert scrape.total("input_tokens_total", count_source="engine") == input_tokens
    assert scrape.count("request_duration_seconds", operation="embeddings") == 1
    assert scrape.total("output_tokens_total") == 0
    assert scrape.count("time_to_first_token_seconds") == 0
    assert scrape.skipped() == {}


@pytest.fixture
def llama_cpp_embedder():
    with LlamaCpp("--embeddings", "--pooling", "mean") as running:
        yield running


@pytest.mark.parametrize("engine", ["llama_cpp_embedder", "ollama_engine"], indirect=True)
def test_openai_embeddings(sidecar):
    client = openai.OpenAI(base_url=f"{sidecar.url}/v1", api_key="unused")
    reply = client.embeddings.create(model=MODEL, input=["a first text", "and a second one"])

    assert [len(each.embedding) for each in reply.data] == [576, 576]
    assert_only_input_is_measured(sidecar.settled(1), reply.usage.prompt_tokens)


@pytest.mark.parametrize("engine", ["ollama_engine"], indirect=True)
def test_ollama_embeddings(sidecar):
    reply = ollama.Client(sidecar.url).embed(MODEL, ["a first text", "and a second one"])

    assert len(reply.embeddings) == 2
    assert_only_input_is_measured(sidecar.settled(1), reply.prompt_eval_count)


@pytest.mark.parametrize("engine", ["ollama_engine"], indirect=True)
def test_ollamas_errors_and_other_routes_reach_the_client(sidecar):
    client = ollama.Client(sidecar.url)
    assert [model.model for model in client.list().models] == [f"{MODEL}:latest"]
    with pytest.raises(ollama.ResponseError, match="not found"):
        client.generate("absent", "Hello")

    scrape = sidecar.settled(1)
    assert scrape.total("requests_total") == scrape.total("requests_total", outcome="rejected") == 1


@pytest.mark.parametrize("engine", ["ollama_engine"], indirect=True)
def test_ollamas_guard_against_dns_rebinding_still_holds(sidecar):
    assert http.get(f"{sidecar.url}/api/tags", headers={"Host": "foreign.example"}).status_code == 403


@pytest.mark.parametrize("engine", ["llama_cpp"], indirect=True)
def test_no_request_is_lost_to_the_connection_that_llama_cpp_closes_after_a_stream(sidecar):
    request = {"model": MODEL, "prompt": "Hi", "max_tokens": 1, "stream": True}
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda _: http.post(f"{sidecar.url}/v1/completions", json=request), range(400))

    assert [reply.text for reply in replies if not reply.is_success] == []


def leave_after_five_events(url, request):
    with http.stream("POST", url, json=request) as reply:
        events = filter(None, reply.iter_lines())
        for _ in range(5):
            next(events)


def test_a_client_that_leaves_stops_llama_cpp():
    with LlamaCpp("--metrics") as engine, Sidecar("--upstream", engine.url) as sidecar:
        request = {"model": MODEL, "prompt": "Once", "max_tokens": 1500, "ignore_eos": True, "stream": True}
        leave_after_five_events(f"{sidecar.url}/v1/completions", request)

        def engine_metric(name):
            (value,) = Scrape(http.get(f"{engine.url}/metrics").text).values(f"llamacpp:{name}")
            return value

        wait_until(lambda: engine_metric("requests_processing") == 0, "llama.cpp to fall idle", timeout=300)
        print(f"llama.cpp ran {engine_metric('n_decode_total'):g} of 1500 steps")
        assert 5 <= engine_metric("n_decode_total") < 500
        assert sidecar.settled(1).total("requests_total", outcome="client_abort") == 1


@pytest.mark.parametrize("engine", ["ollama_engine"], indirect=True)
def test_a_client_that_leaves_stops_ollama(sidecar):
    """Ollama serves one request at a time, so the next one would wait for any tokens still being made."""
    options = {"num_predict": 1500, "temperature": 0, "repeat_penalty": 1}
    counting = {"model": MODEL, "prompt": "1, 2, 3, 4, 5, 6, 7, 8, 9, 10,", "raw": True, "options": options}
    leave_after_five_events(f"{sidecar.url}/api/generate", counting)

    following = ollama.Client(sidecar.url).generate(MODEL, clients.PROMPT, options=options | {"num_predict": 32})

    step = following.eval_duration / following.eval_count
    waited = (following.total_duration - following.eval_duration) / step
    print(f"the next request waited as long as {waited:.0f} tokens take")
    assert waited < 500
    assert sidecar.settled(2).total("requests_total", outcome="client_abort") == 1
