//! When a kubeconfig from the source `direct` is renewed.
//!
//! No certificate outlives the identity from tbot that asks for it, so a renewal gains nothing
//! until an identity with a later expiry has come.

use std::sync::Arc;

use chrono::TimeDelta;

use crate::{
    credential::{Identity, x509::Issuer},
    model::Time,
    plan::schedule::between,
};

/// However short the lifetime granted, a kubeconfig is not renewed more often than this.
const MIN_INTERVAL: TimeDelta = TimeDelta::seconds(1);
/// The time of issue is truncated to milliseconds when it is stored.
const ISSUE_TIME_PRECISION: TimeDelta = TimeDelta::milliseconds(1);
/// The chart's tbot has 36 identities alive at a time. Past this many, the oldest are forgotten.
const MAX_IDENTITIES: usize = 1024;

/// When each identity that has not expired was first seen, oldest first.
#[derive(Clone, Debug, Default)]
pub struct IdentityHistory(Arc<[Arrival]>);

#[derive(Clone, Copy, Debug)]
struct Arrival {
    at: Time,
    not_after: Time,
    issuer: Issuer,
}

impl IdentityHistory {
    pub fn record(&mut self, identity: &Identity, now: Time) {
        let recent = &self.0[self.0.len().saturating_sub(MAX_IDENTITIES - 1)..];
        let alive = recent
            .iter()
            .copied()
            .filter(|identity| identity.not_after > now);
        let arrival = Arrival {
            at: now,
            not_after: identity.not_after(),
            issuer: identity.issuer(),
        };
        self.0 = alive.chain([arrival]).collect();
    }

    /// Whether identities began to come from another user CA after a certificate was issued. During
    /// a CA rotation the certificate can have the new CA first, which is no reason to renew.
    pub fn has_moved_on(&self, issuer: Issuer, issued_at: Time) -> bool {
        let Some(latest) = self.0.last().filter(|identity| identity.issuer != issuer) else {
            return false;
        };
        let run = self
            .0
            .iter()
            .rev()
            .take_while(|identity| identity.issuer == latest.issuer);
        run.last()
            .is_some_and(|first| first.at > issued_at + ISSUE_TIME_PRECISION)
    }

    /// When to renew: at 40 to 50% of the lifetime. If the first longer-lived identity came after
    /// that, renewals are spread over a quarter of the time left at its arrival. Later identities
    /// do not move the time.
    pub fn renewal(&self, issued_at: Time, not_after: Time, spread: f64) -> Time {
        let half_life = half_life(issued_at, not_after, spread);
        let due = match self
            .0
            .iter()
            .find(|identity| identity.not_after > not_after)
        {
            Some(first) if first.at > half_life => between(first.at, not_after, 0.25 * spread),
            _ => half_life,
        };
        due.max(half_life)
    }
}

/// When to renew a kubeconfig that no identity bounds: at 40 to 50% of its lifetime.
pub fn half_life(issued_at: Time, not_after: Time, spread: f64) -> Time {
    between(issued_at, not_after, 0.5 - 0.1 * spread).max(issued_at + MIN_INTERVAL)
}
