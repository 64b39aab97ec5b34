//! From the model name that a client sent to the label it may have.

use std::borrow::Cow;
use std::cmp::Reverse;

use wildmatch::WildMatchPattern;

use crate::metrics::Policy;

/// The label of requests for which nobody named a model.
pub const UNKNOWN_MODEL: &str = "unknown";
/// The label of requests whose model has no label of its own.
pub const OTHER_MODELS: &str = "__other__";

const MAX_LABEL_BYTES: usize = 128;

/// Only `*` is special: a cleaned name holds no NUL.
type Pattern = WildMatchPattern<'*', '\0'>;

pub(crate) struct Naming {
    /// Exact names first, then patterns from the longest.
    aliases: Vec<(Pattern, String)>,
    allowed: Vec<Pattern>,
}

impl Naming {
    pub fn new(policy: &Policy) -> Self {
        let mut aliases: Vec<_> = policy.aliases.iter().collect();
        aliases.sort_by_key(|(name, _)| (name.contains('*'), Reverse(name.len())));
        let alias = |(name, label): (&String, &String)| (Pattern::new(name), label.clone());
        let allowed = policy.models.iter().map(|name| Pattern::new(name));
        Self {
            aliases: aliases.into_iter().map(alias).collect(),
            allowed: allowed.collect(),
        }
    }

    /// `None` if the allowlist refuses the name.
    pub fn label<'a>(&self, name: &'a str) -> Option<Cow<'a, str>> {
        match self.aliases.iter().find(|(from, _)| from.matches(name)) {
            Some((_, label)) => self.allow(label).map(|label| label.into_owned().into()),
            None => self.allow(name),
        }
    }

    fn allow<'a>(&self, name: &'a str) -> Option<Cow<'a, str>> {
        let allowed = self.allowed.is_empty()
            || name == UNKNOWN_MODEL
            || self.allowed.iter().any(|pattern| pattern.matches(name));
        allowed.then(|| clean(name))
    }

    /// The labels that the operator spelled out.
    pub fn configured<'a>(&self, policy: &'a Policy) -> impl Iterator<Item = Cow<'a, str>> {
        let listed = policy.models.iter().filter(|name| !name.contains('*'));
        let aliased = policy.aliases.values().filter_map(|to| self.allow(to));
        listed.filter_map(|name| self.label(name)).chain(aliased)
    }
}

/// Replaces control characters and shortens. Quoting is the exporters' job.
fn clean(name: &str) -> Cow<'_, str> {
    let mut label = Cow::Borrowed(name);
    if name.contains(char::is_control) {
        label = name.replace(char::is_control, "\u{fffd}").into();
    }
    if label.len() <= MAX_LABEL_BYTES {
        return label;
    }
    // Long names are mostly paths that differ at the end, so a checksum keeps them apart.
    let mut checksum = flate2::Crc::new();
    checksum.update(name.as_bytes());
    let suffix = format!("~{:08x}", checksum.sum());
    let kept = label.floor_char_boundary(MAX_LABEL_BYTES - suffix.len());
    format!("{}{suffix}", &label[..kept]).into()
}
