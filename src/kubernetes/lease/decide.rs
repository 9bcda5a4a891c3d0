//! When to claim or renew the Lease. Uses only our monotonic clock, never the Lease's timestamps.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::LeaseSpec;

/// The Lease's duration, from which all other intervals are derived.
#[derive(Clone, Copy)]
pub struct Timing(pub Duration);

impl Timing {
    pub fn renew_every(self) -> Duration {
        self.0 / 6
    }

    /// Leaves room for a second try within the term.
    pub fn request_timeout(self) -> Duration {
        self.0 / 3
    }

    /// How long a renewal allows writes. The last third is a margin for writes in flight.
    pub fn term(self) -> Duration {
        self.0 * 2 / 3
    }

    /// No snapshot of etcd is taken and restored sooner than this, which is five minutes by default.
    pub fn shortest_restore(self) -> Duration {
        self.0 * 20
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    /// The Lease has not existed since this process started.
    NeverSeen,
    /// The Lease was deleted, and its holder may not know.
    Deleted,
    Nobody,
    Us,
    Other {
        lasts: Option<Duration>,
    },
}

impl Holder {
    pub fn of(spec: &LeaseSpec, identity: &str) -> Self {
        match spec.holder_identity.as_deref() {
            None | Some("") => Self::Nobody,
            Some(holder) if holder == identity => Self::Us,
            Some(_) => Self::Other {
                lasts: spec
                    .lease_duration_seconds
                    .and_then(|seconds| seconds.try_into().ok())
                    .map(Duration::from_secs),
            },
        }
    }
}

/// How long until we may claim or must renew. `renewed` is the time since our last confirmed write,
/// and `None` unless that write still makes us the leader.
pub fn wait_before_claim(
    timing: Timing,
    holder: Holder,
    unchanged_for: Duration,
    renewed: Option<Duration>,
) -> Duration {
    let required_wait = match (holder, renewed) {
        (Holder::Us, Some(renewed)) => return timing.renew_every().saturating_sub(renewed),
        (Holder::Us | Holder::Nobody, _) | (Holder::Deleted, Some(_)) => Duration::ZERO,
        (Holder::Other { lasts }, _) => lasts.unwrap_or(timing.0),
        (Holder::Deleted, None) => timing.0,
        // The Lease may have just been deleted. A live leader recreates it within this time.
        (Holder::NeverSeen, _) => timing.renew_every() * 3 / 2,
    };
    required_wait.saturating_sub(unchanged_for)
}

#[cfg(test)]
mod tests {
    use super::{Holder::*, *};

    #[test]
    fn claims_only_when_no_one_else_can_be_leading() {
        let seconds = Duration::from_secs;
        let other = |lasts: Option<u64>| Other {
            lasts: lasts.map(seconds),
        };
        for (holder, unchanged_for, renewed, wait) in [
            (Nobody, 0, None, 0),
            (Us, 0, Some(0), 2),
            (Us, 0, Some(2), 0),
            (Us, 0, None, 0),
            (other(Some(12)), 11, None, 1),
            (other(Some(12)), 12, None, 0),
            (other(Some(60)), 12, None, 48),
            (other(None), 2, None, 10),
            (Deleted, 0, Some(1), 0),
            (Deleted, 1, None, 11),
            (NeverSeen, 0, None, 3),
            (NeverSeen, 3, None, 0),
        ] {
            assert_eq!(
                wait_before_claim(
                    Timing(seconds(12)),
                    holder,
                    seconds(unchanged_for),
                    renewed.map(seconds)
                ),
                seconds(wait),
                "{holder:?}, unchanged for {unchanged_for}, renewed {renewed:?}"
            );
        }
    }

    #[test]
    fn reads_the_holder() {
        for (name, seconds, holder) in [
            (None, 5, Nobody),
            (Some(""), 5, Nobody),
            (Some("me"), 5, Us),
            (
                Some("you"),
                5,
                Other {
                    lasts: Some(Duration::from_secs(5)),
                },
            ),
            (Some("you"), -1, Other { lasts: None }),
        ] {
            let spec = LeaseSpec {
                holder_identity: name.map(str::to_owned),
                lease_duration_seconds: Some(seconds),
                ..LeaseSpec::default()
            };
            assert_eq!(Holder::of(&spec, "me"), holder);
        }
    }
}
