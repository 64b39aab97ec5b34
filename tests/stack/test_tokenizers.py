"""With no usage in the reply, toktach's count is that of Hugging Face's own library on the whole text."""

import pytest
from tokenizers import Tokenizer

from harness import install, texts
from harness.engines import HUB_MODEL
from harness.mock import chat, chat_stream
from harness.process import CommandError, run
from harness.sidecar import Sidecar, binary

VOCABULARIES = {
    "bpe-smollm2": HUB_MODEL,
    "bpe-gpt2": "openai-community/gpt2",
    "wordpiece-bert": "google-bert/bert-base-uncased",
    "unigram-t5": "google-t5/t5-small",
    "unigram-xlm-roberta": "FacebookAI/xlm-roberta-base",
}


def tokenizer_file(model):
    return install.hub(model, "tokenizer.json") / "tokenizer.json"


def whole_text_counter(model):
    tokenizer = Tokenizer.from_file(str(tokenizer_file(model)))
    tokenizer.no_truncation()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False).ids)


def counted_by(sidecar, engine, pieces):
    """Streams `pieces` without usage, and returns what that added to the tokenizer's count."""
    before = sidecar.scrape()
    engine.play(chat_stream(pieces, ttft=0, gap=0, usage=False))
    chat(sidecar.url)
    after = sidecar.settled(before.total("requests_total") + 1)
    return after.total("output_tokens_total", count_source="tokenizer") - before.total("output_tokens_total")


@pytest.mark.parametrize("model", VOCABULARIES.values(), ids=VOCABULARIES.keys())
def test_the_count_is_within_a_thousandth_of_the_whole_texts(mock_engine, model):
    count = whole_text_counter(model)
    expected, counted = {}, {}
    with Sidecar("--upstream", mock_engine.url, "--tokenizer", tokenizer_file(model)) as sidecar:
        for make in (texts.english, texts.code, texts.chinese):
            text = make(seed=1)
            pieces = list(texts.pieces(text, seed=2))
            expected[make.__name__] = count(text)
            counted[make.__name__] = counted_by(sidecar, mock_engine, pieces)

    print(f"whole text: {expected}; toktach: {counted}")
    assert counted == pytest.approx(expected, rel=0.001)


def test_a_model_name_is_found_in_the_hub_cache(mock_engine):
    text = texts.chinese(seed=3)[:500]
    expected = whole_text_counter(HUB_MODEL)(text)
    variables = {"HF_HUB_CACHE": str(install.HUB_CACHE)}
    with Sidecar("--upstream", mock_engine.url, "--tokenizer", HUB_MODEL, env=variables) as sidecar:
        assert counted_by(sidecar, mock_engine, list(texts.pieces(text, seed=4))) == expected


def test_a_model_name_that_is_not_in_the_hub_cache_gets_the_download_command(tmp_path):
    check = [binary(), "check", "--upstream", "127.0.0.1:1", "--tokenizer", HUB_MODEL]
    with pytest.raises(CommandError, match=f"hf download {HUB_MODEL}"):
        run(check, env={"HF_HUB_CACHE": str(tmp_path)})
