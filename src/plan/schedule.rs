//! Deadlines, computed from the credentials themselves.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use chrono::{SecondsFormat, TimeDelta};

use crate::model::Time;

pub fn after(time: Time, delay: Duration) -> Time {
    TimeDelta::from_std(delay)
        .ok()
        .and_then(|delay| time.checked_add_signed(delay))
        .unwrap_or(Time::MAX_UTC)
}

/// A per-Cluster jitter from 0 to 1, which is the same on every pass.
pub fn spread(uid: &str) -> f64 {
    let mut hasher = DefaultHasher::new();
    uid.hash(&mut hasher);
    hasher.finish() as f64 / u64::MAX as f64
}

pub fn between(start: Time, end: Time, share: f64) -> Time {
    after(
        start,
        (end - start).to_std().unwrap_or_default().mul_f64(share),
    )
}

pub fn timestamp(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}
