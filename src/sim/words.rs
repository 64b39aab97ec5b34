//! The simulated model's vocabulary, in which each word is one token.

use fastrand::Rng;

#[rustfmt::skip]
const ENGLISH: &[&str] = &[
    " the", " the", " the", " a", " a", " of", " of", " and", " and", " to", " in", " is", " that",
    " with", " for", " while", " every", " each", " more", " under", " before", " after", " engine",
    " model", " request", " stream", " token", " speed", " queue", " batch", " cache", " prompt",
    " answer", " signal", " window", " morning", " river", " garden", " letter", " market",
    " reads", " writes", " waits", " grows", " carries", " follows", " measures", " returns",
    " steady", " quiet", " long", " small", " busy", " early", " clear", " slowly", " again", ",",
];

/// Two characters a word. The common tokenizers split many of these in two, so a count made with
/// them is too high, as it is for real models with a vocabulary of their own.
#[rustfmt::skip]
const CHINESE: &[&str] = &[
    "我们", "可以", "模型", "请求", "速度", "时间", "问题", "系统", "数据", "已经", "因为", "需要",
    "引擎", "队列", "缓存", "吞吐", "延迟", "推理", "批次", "显存", "部署", "告警", "基线", "负载",
    "清晨", "河流", "花园", "市场", "等待", "增长", "稳定", "安静", "，", "。",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    English,
    Chinese,
}

impl Language {
    /// The language of the start of a text.
    pub fn of(text: &str) -> Self {
        let is_han = |letter| ('\u{4e00}'..='\u{9fff}').contains(&letter);
        if text.chars().take(16).any(is_han) {
            Self::Chinese
        } else {
            Self::English
        }
    }

    pub fn write(self, tokens: u32, rng: &mut Rng, text: &mut String) {
        let words = match self {
            Self::English => ENGLISH,
            Self::Chinese => CHINESE,
        };
        text.extend((0..tokens).map(|_| words[rng.usize(..words.len())]));
    }
}

/// The length of a text in the simulated model's tokens.
pub fn count(text: &str) -> u32 {
    let tokens = match Language::of(text) {
        Language::English => {
            let starts_token = |byte: &u8| matches!(byte, b' ' | b',');
            text.bytes().skip(1).filter(starts_token).count() + usize::from(!text.is_empty())
        }
        Language::Chinese => {
            (text.chars().count() + text.matches(['，', '。']).count()).div_ceil(2)
        }
    };
    tokens.try_into().unwrap_or(u32::MAX)
}
