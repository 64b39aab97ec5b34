"""Amazon's own client through toktach, against a mock of Bedrock that checks each signature.

The client's decoder and toktach read the same bytes, and must agree on what they hold.
"""

import base64
import hashlib
import hmac
import importlib
import json
import re
import struct
import sys
import zlib
from urllib.parse import quote

import pytest

from harness import install
from harness.server import LocalServer
from harness.sidecar import Sidecar

MODEL = "arn:aws:bedrock:eu-west-1:000000000000:inference-profile/eu.maker.model-v1:0"
MESSAGES = [{"role": "user", "content": [{"text": "Name a drink."}]}]
SECRET = "not-a-real-key"


def message(payload, **headers):
    encoded = b""
    for name, value in headers.items():
        name = f":{name}-type"
        encoded += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(encoded) + len(body), len(encoded))
    content = prelude + struct.pack(">I", zlib.crc32(prelude)) + encoded + body
    return content + struct.pack(">I", zlib.crc32(content))


def event(kind, **payload):
    return message(payload, event=kind, content="application/json", message="event")


START = event("messageStart", role="assistant")
TOKEN = event("contentBlockDelta", contentBlockIndex=0, delta={"text": " tea"}, p="abcdefgh")
STOP = event("messageStop", stopReason="max_tokens")
USAGE = event("metadata", usage={"inputTokens": 9, "outputTokens": 20, "totalTokens": 29}, metrics={"latencyMs": 1})


def is_signed(sent):
    fields = r"Credential=[^/]+/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    scope, names, signature = re.search(fields, sent.headers["Authorization"]).groups()
    headers = "".join(f"{name}:{sent.headers[name]}\n" for name in names.split(";"))
    request = "\n".join(["POST", quote(sent.path), "", headers, names, hashlib.sha256(sent.body).hexdigest()])
    signed = ["AWS4-HMAC-SHA256", sent.headers["X-Amz-Date"], scope, hashlib.sha256(request.encode()).hexdigest()]
    key = f"AWS4{SECRET}".encode()
    for part in [*scope.split("/"), "\n".join(signed)]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


@pytest.fixture(scope="module")
def botocore():
    packages = str(next(install.pip("botocore").glob("lib/*/site-packages")))
    sys.path.append(packages)
    importlib.import_module("botocore.session")
    yield sys.modules["botocore"]
    sys.path.remove(packages)


@pytest.fixture
def bedrock():
    def answer(exchange):
        if exchange.headers["Authorization"] == "Bearer api-key" or is_signed(exchange):
            exchange.stream("application/vnd.amazon.eventstream", server.messages)
        else:
            exchange.reply(403, headers={"x-amzn-ErrorType": "InvalidSignatureException"})

    with LocalServer(answer) as server:
        server.messages = [START, *[TOKEN] * 20, STOP, USAGE]
        yield server


@pytest.fixture
def sidecar(bedrock):
    """Sends the upstream's Host, as it does by default to one that is not on loopback."""
    with Sidecar("--upstream", bedrock.url, "--host-header", "upstream", "--forwarded-headers") as running:
        yield running


def connect(botocore, url, **more):
    options = {"aws_access_key_id": "key", "aws_secret_access_key": SECRET, **more}
    return botocore.session.Session().create_client("bedrock-runtime", "eu-west-1", endpoint_url=url, **options)


def redirect(client, sidecar):
    """Signs for Bedrock and sends to the sidecar, as docs/apis.md shows."""

    def through_toktach(request, **_):
        request.url = request.url.replace(client.meta.endpoint_url, sidecar.url, 1)

    client.meta.events.register("before-send.bedrock-runtime", through_toktach)
    return client


@pytest.fixture
def client(botocore, bedrock, sidecar):
    return redirect(connect(botocore, bedrock.url, aws_session_token="token"), sidecar)


def converse(client):
    events = client.converse_stream(modelId=MODEL, messages=MESSAGES)["stream"]
    return [event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event]


def assert_counted(sidecar, api):
    scrape = sidecar.settled(1)
    assert scrape.total("requests_total", model=MODEL, api=api, outcome="ok") == 1
    assert scrape.total("streamed_tokens_total") == scrape.total("output_tokens_total", count_source="engine") == 20
    assert scrape.total("input_tokens_total", count_source="engine") == 9
    assert scrape.count("time_to_first_token_seconds") == 1
    # The mock does not pace its events.
    assert scrape.skipped().keys() <= {"single_burst"}


def test_a_request_signed_for_bedrock_passes_and_is_measured(client, sidecar):
    assert converse(client) == [" tea"] * 20
    assert_counted(sidecar, "bedrock_converse")


def test_invoke_is_unwrapped_as_the_client_unwraps_it(client, sidecar, bedrock):
    metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 9, "outputTokenCount": 20}}
    chunks = [{"generation": " tea"}] * 20 + [{"generation": "", "stop_reason": "length", **metrics}]
    bedrock.messages = [event("chunk", bytes=base64.b64encode(json.dumps(each).encode()).decode()) for each in chunks]
    events = client.invoke_model_with_response_stream(modelId=MODEL, body='{"prompt": "Name a drink."}')["body"]
    assert [json.loads(event["chunk"]["bytes"]) for event in events] == chunks
    assert_counted(sidecar, "bedrock_invoke")


def test_a_request_signed_for_the_sidecar_is_refused(botocore, sidecar):
    with pytest.raises(botocore.exceptions.ClientError, match="InvalidSignature"):
        converse(connect(botocore, sidecar.url))
    assert sidecar.settled(1).total("requests_total", outcome="rejected") == 1


def test_an_api_key_passes_the_same_way(botocore, bedrock, sidecar, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "api-key")
    config = botocore.config.Config(signature_version="bearer")
    with pytest.raises(botocore.exceptions.InvalidEndpointConfigurationError, match="HTTPS"):
        converse(connect(botocore, sidecar.url, config=config))
    client = connect(botocore, bedrock.url.replace("http", "https"), config=config)
    assert converse(redirect(client, sidecar)) == [" tea"] * 20
    assert_counted(sidecar, "bedrock_converse")


def test_what_the_client_raises_is_an_upstream_error(botocore, client, sidecar, bedrock):
    bedrock.messages = [
        START,
        TOKEN,
        message({"message": "Wait"}, exception="throttlingException", message="exception"),
    ]
    with pytest.raises(botocore.exceptions.EventStreamError, match="throttlingException"):
        converse(client)
    assert sidecar.settled(1).total("requests_total", outcome="upstream_error") == 1


def test_what_the_client_finds_corrupt_is_unreadable(botocore, client, sidecar, bedrock):
    bedrock.messages[10] = TOKEN.replace(b"tea", b"sea")
    with pytest.raises(botocore.eventstream.ChecksumMismatch):
        converse(client)
    assert "unreadable" in sidecar.settled(1).skipped()
