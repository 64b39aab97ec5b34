"""Long English, code and Chinese texts, the same for a given seed, and the ragged pieces that a stream cuts."""

import random
from collections.abc import Iterator

_ENGLISH = """The keeper climbed 112 steps at dusk, and she didn't stop until the lamp was lit. Nobody in the village
could remember a winter (or a summer, for that matter) without it. "It's only weather," her grandfather used to say;
he'd measured 1,013.25 hPa on the morning of the wreck. Throughput fell by 15% after Tuesday's rollout, although the
p99 latency -- surprisingly -- stayed flat. See https://example.com/status?id=42 or write to ops@example.com! A naïve
café owner's well-meaning résumé listed internationalisation, electroencephalography and NASA's APIs. Why wouldn't
they've told us? Prices rose from $3.50 to €4 between 2019 and 2024… 🙂"""

_CODE = """fn settle(&mut self, now: Instant) -> Option<Summary> {
    let elapsed = now.checked_duration_since(self.started)?.as_secs_f64();
        for (index, chunk) in bytes.chunks_exact(0x40).enumerate() {
\t\tif err != nil { return fmt.Errorf("read %q: %w", path, err) }
            }
}

def mean(values: list[float], *, weights=None) -> float:
    return sum(v * w for v, w in zip(values, weights or [1] * len(values))) / 1e-9\x20\x20
// ------------------------------------------------------------------
SELECT model_id, COUNT(*) AS n FROM requests WHERE ttft_ms >= 250 GROUP BY 1;\r
const rows = await Promise.all(ids.map((id) => fetch(`/api/v1/${id}`)));
<div class="panel__title" data-value='3.14159'>&nbsp;</div>"""

_CHINESE = """灯塔看守人每天黄昏都要爬上一百一十二级台阶 村里没有人记得哪个冬天没有这盏灯
推理服务的吞吐量在周二发布之后下降了15% 首个词元的延迟保持不变 请检查配置文件是否存在
模型在GPU上以每秒42个token的速度生成文本 她说：“这只是天气而已” 海风带着咸味吹过礁石
监控系统会把每一次请求记录下来 猫蜷缩在窗台上睡着了 並非所有繁體字都在詞表裡 饕餮与魑魅魍魉都是少见的字"""


def english(seed: int) -> str:
    draw, words = random.Random(seed), _ENGLISH.split()
    starts = (draw.randrange(len(words)) for _ in range(900))
    runs = (" ".join(words[start : start + draw.randint(3, 14)]) for start in starts)
    return "".join(run + draw.choice([" ", " ", " ", ". ", ".\n\n", "\n- "]) for run in runs)


def code(seed: int) -> str:
    return "\n".join(random.Random(seed).choices(_CODE.split("\n"), k=700))


def chinese(seed: int) -> str:
    """Has no spaces, and its first paragraph runs for thousands of characters."""
    draw = random.Random(seed)
    clauses = draw.choices(_CHINESE.split(), k=800)
    ends = draw.choices("，，。、！", k=400) + draw.choices(["，", "，", "。", "。\n\n"], k=400)
    return "".join(clause + end for clause, end in zip(clauses, ends, strict=True))


def pieces(text: str, seed: int) -> Iterator[str]:
    """Cuts `text` every 1 to 12 characters, with no regard for words."""
    draw, start = random.Random(seed), 0
    while start < len(text):
        end = start + draw.randint(1, 12)
        yield text[start:end]
        start = end
