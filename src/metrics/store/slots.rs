//! Which model names have series of their own.
//!
//! Clients choose the names, so there are only so many slots. In rising order of right to one:
//! a name that the engine has not accepted yet, a name that it has, and a configured name.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use strum::{IntoStaticStr, VariantArray};

use super::model::Model;
use super::naming::{Naming, OTHER_MODELS, UNKNOWN_MODEL};
use super::series::{Counter, Layout};
use crate::metrics::Policy;
use crate::observe::Api;

/// How many slots may hold names that the engine has never accepted.
const PROVISIONAL_SLOTS: usize = 8;
/// How long a slot that has lost its claim lingers, so that its last counts are scraped.
const LINGER: Duration = Duration::from_secs(60);
/// After this, a slot's past requests no longer protect it.
const LONG_IDLE: Duration = Duration::from_secs(3600);
/// Each eviction makes Prometheus start hundreds of series.
const EVICTIONS_PER_MINUTE: usize = 8;
/// How many accepted names without a slot are remembered.
const CANDIDATES: usize = 1024;

/// Why a request is counted under `__other__`.
#[derive(Clone, Copy, Debug, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Overflow {
    NotAllowed,
    NoSlot,
}

/// Where a request is counted.
pub(crate) struct Placement {
    pub model: Arc<Model>,
    _lease: Arc<()>,
    pub overflow: Option<Overflow>,
    /// Whether the engine has yet to accept any request under this label.
    pub provisional: bool,
}

struct Slot {
    model: Arc<Model>,
    configured: bool,
    /// Set by a reload, until a request shows that the label is still in use.
    retired: bool,
    accepted: u64,
    last_seen: Instant,
}

impl Slot {
    fn is_provisional(&self) -> bool {
        !self.configured && self.accepted == 0
    }

    fn idle_for(&self, time: Duration, now: Instant) -> bool {
        self.model.is_idle() && now.saturating_duration_since(self.last_seen) >= time
    }
}

pub(crate) struct Slots {
    capacity: usize,
    layout: Arc<Layout>,
    naming: Naming,
    slots: BTreeMap<Arc<str>, Slot>,
    other: Option<Arc<Model>>,
    /// The name in the last reply to a request that had none.
    default_name: Option<String>,
    /// Hashes of labels and their accepted requests, the least recent first.
    candidates: VecDeque<(u64, u64)>,
    hasher: RandomState,
    recent_evictions: VecDeque<Instant>,
    evictions: Counter,
}

impl Slots {
    pub fn new(capacity: usize, layout: Arc<Layout>, evictions: Counter) -> Self {
        Self {
            capacity,
            layout,
            naming: Naming::new(&Policy::default()),
            slots: BTreeMap::new(),
            other: None,
            default_name: None,
            candidates: VecDeque::new(),
            hasher: RandomState::new(),
            recent_evictions: VecDeque::new(),
            evictions,
        }
    }

    pub fn apply(&mut self, policy: &Policy, now: Instant) {
        let naming = Naming::new(policy);
        for (label, slot) in &mut self.slots {
            slot.retired = naming.label(label).as_deref() != Some(label)
                || (slot.configured && slot.accepted == 0);
            slot.configured = false;
        }
        for label in naming.configured(policy).filter(|l| l != OTHER_MODELS) {
            let slot = self.slot(&label, now);
            (slot.configured, slot.retired) = (true, false);
            // Any other API gets its series with its first request.
            slot.model.expect_outcomes(Api::OpenaiChat);
            slot.model.expect_samples(Api::OpenaiChat);
        }
        self.naming = naming;
    }

    /// Places a request when it arrives, and again once the engine has `accepted` it.
    pub fn place(&mut self, name: Option<&str>, accepted: bool, now: Instant) -> Placement {
        let default_name = name.is_none().then(|| self.default_name.clone()).flatten();
        let name = name.or(default_name.as_deref()).unwrap_or(UNKNOWN_MODEL);
        let Some(label) = self.naming.label(name).filter(|l| l != OTHER_MODELS) else {
            return self.overflow(Overflow::NotAllowed);
        };
        let earlier_requests = if self.slots.contains_key(&*label) {
            Some(0)
        } else if accepted {
            self.make_room(&label, now)
        } else {
            self.make_provisional_room(now).then_some(0)
        };
        let Some(earlier_requests) = earlier_requests else {
            return self.overflow(Overflow::NoSlot);
        };
        let slot = self.slot(&label, now);
        slot.accepted += earlier_requests + u64::from(accepted);
        (slot.last_seen, slot.retired) = (now, false);
        Placement {
            model: slot.model.clone(),
            _lease: slot.model.lease.clone(),
            overflow: None,
            provisional: slot.is_provisional(),
        }
    }

    /// Later requests without a name start under this one, so that live and settled series agree.
    /// `unknown` goes if it only ever held requests whose replies went on to name a model.
    pub fn learn_default_name(&mut self, name: &str) {
        self.default_name = Some(name.to_owned());
        let unused = |slot: &Slot| {
            !slot.configured && slot.model.is_idle() && !slot.model.used.load(Relaxed)
        };
        if self.slots.get(UNKNOWN_MODEL).is_some_and(unused) {
            self.remove(UNKNOWN_MODEL);
        }
    }

    /// Notes that a request has ended: a long one leaves its slot no idler than a short one.
    pub fn touch(&mut self, label: &str, now: Instant) {
        if let Some(slot) = self.slots.get_mut(label) {
            slot.last_seen = now;
        }
    }

    /// Drops the labels that a reload has ruled out.
    pub fn sweep(&mut self, now: Instant) {
        while let Some(label) = self.oldest(|slot| slot.retired && slot.idle_for(LINGER, now)) {
            self.remove(&label);
        }
    }

    pub fn overflow(&mut self, reason: Overflow) -> Placement {
        Placement {
            model: self.other().clone(),
            _lease: self.other().lease.clone(),
            overflow: Some(reason),
            provisional: false,
        }
    }

    /// By label, with `__other__` last.
    pub fn models(&self) -> Vec<Arc<Model>> {
        let named = self.slots.values().map(|slot| &slot.model);
        named.chain(&self.other).cloned().collect()
    }

    fn other(&mut self) -> &Arc<Model> {
        let create = || Model::new(OTHER_MODELS, &self.layout);
        self.other.get_or_insert_with(create)
    }

    fn slot(&mut self, label: &str, now: Instant) -> &mut Slot {
        self.slots.entry(label.into()).or_insert_with(|| Slot {
            model: Model::new(label, &self.layout),
            configured: false,
            retired: false,
            accepted: 0,
            last_seen: now,
        })
    }

    fn make_provisional_room(&mut self, now: Instant) -> bool {
        let provisional = self.slots.values().filter(|slot| slot.is_provisional());
        if self.slots.len() < self.capacity && provisional.count() < PROVISIONAL_SLOTS {
            return true;
        }
        let stale = self.oldest(|slot| slot.is_provisional() && slot.idle_for(LINGER, now));
        stale.map(|label| self.evict(&label)).is_some()
    }

    /// Frees a slot for an accepted name, and returns how often it was accepted without one.
    fn make_room(&mut self, label: &str, now: Instant) -> Option<u64> {
        if self.slots.len() < self.capacity {
            return Some(0);
        }
        let provisional = self
            .oldest(|slot| slot.is_provisional() && slot.model.is_idle())
            .or_else(|| self.oldest(Slot::is_provisional));
        if let Some(victim) = provisional {
            self.evict(&victim);
            // Its open requests now show under `__other__`.
            self.other();
            return Some(0);
        }

        let hash = self.hasher.hash_one(label);
        let position = self.candidates.iter().position(|&(known, _)| known == hash);
        let earlier = position.and_then(|position| self.candidates.remove(position));
        let earlier = earlier.map_or(0, |(_, requests)| requests);
        if earlier > 0 && self.displace_weaker(earlier + 1, now) {
            return Some(earlier);
        }
        if self.candidates.len() == CANDIDATES {
            self.candidates.pop_front();
        }
        self.candidates.push_back((hash, earlier + 1));
        None
    }

    fn displace_weaker(&mut self, requests: u64, now: Instant) -> bool {
        let minute = Duration::from_secs(60);
        self.recent_evictions
            .retain(|&at| now.saturating_duration_since(at) < minute);
        if self.recent_evictions.len() >= EVICTIONS_PER_MINUTE {
            return false;
        }
        let claim = |slot: &Slot| match slot.retired || slot.idle_for(LONG_IDLE, now) {
            true => 0,
            false => slot.accepted,
        };
        let weakest = self
            .slots
            .values()
            .filter(|slot| !slot.configured && slot.model.is_idle() && claim(slot) < requests)
            .min_by_key(|slot| (claim(slot), slot.last_seen));
        let Some(victim) = weakest.map(|slot| slot.model.label.clone()) else {
            return false;
        };
        self.evict(&victim);
        self.recent_evictions.push_back(now);
        true
    }

    fn oldest(&self, eligible: impl Fn(&Slot) -> bool) -> Option<Arc<str>> {
        let slots = self.slots.values().filter(|slot| eligible(slot));
        let oldest = slots.min_by_key(|slot| slot.last_seen)?;
        Some(oldest.model.label.clone())
    }

    fn evict(&mut self, label: &str) {
        self.remove(label);
        self.evictions.add(1);
    }

    fn remove(&mut self, label: &str) {
        if let Some(slot) = self.slots.remove(label) {
            slot.model.evicted.store(true, Relaxed);
        }
    }
}
