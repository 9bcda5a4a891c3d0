//! A kubeconfig with its origin, and the checks that it must pass to be published.

use std::sync::Arc;

use chrono::TimeDelta;

use crate::{
    api::{Field, Level},
    credential::{BotInstance, Kubeconfig},
    model::{Stored, Time},
    plan::schedule,
};

/// How far our clock may be behind Teleport's.
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(5);

/// A kubeconfig, with what we need to know when to renew it.
#[derive(Clone, Debug, PartialEq)]
pub struct Credential {
    pub kubeconfig: Kubeconfig,
    pub origin: Origin,
    /// A digest of the `berth.dev/renew` value that it was issued for.
    pub renewal: Option<String>,
}

/// A kubeconfig on its way from Teleport to its Secret.
#[derive(Clone, Debug)]
pub struct Issued {
    pub credential: Credential,
    pub level: Level,
    /// Set if it came from a join of its own.
    pub instance: Option<BotInstance>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Issued {
        at: Time,
        issued_for: Arc<str>,
    },
    /// Copied from a Secret that the source writes.
    Staged,
    /// Found in a Secret that berth took over, whose former writer may still renew it.
    Adopted,
}

impl Credential {
    /// `None` if the Secret holds no kubeconfig, or one that someone else has put there.
    pub fn of(secret: &Stored) -> Option<Self> {
        let fields = &secret.fields;
        let kubeconfig = secret.kubeconfig()?;
        let issued_at = fields
            .text(Field::IssuedAt)
            .and_then(|text| text.parse().ok());
        let origin = match (issued_at, fields.text(Field::IssuedFor)) {
            _ if fields.has(Field::Adopted) => Origin::Adopted,
            _ if fields.text(Field::Checksum) != Some(kubeconfig.checksum()) => return None,
            (Some(at), Some(issued_for)) => Origin::Issued {
                at,
                issued_for: issued_for.into(),
            },
            _ => Origin::Staged,
        };
        let renewal = fields.text(Field::Renewal).map(str::to_owned);
        Some(Self {
            kubeconfig: kubeconfig.clone(),
            origin,
            renewal,
        })
    }
}

/// Checks the pin and the validity period, which parsing does not. Returns what is wrong.
pub fn flaw(kubeconfig: &Kubeconfig, teleport_name: &str, now: Time) -> Option<String> {
    if kubeconfig.pinned_to() != teleport_name {
        Some(format!("its certificate is not pinned to {teleport_name}"))
    } else if kubeconfig.not_before() > now + CLOCK_SKEW {
        Some(format!(
            "its certificate is not valid before {}",
            schedule::timestamp(kubeconfig.not_before())
        ))
    } else if kubeconfig.not_after() <= now {
        Some(format!(
            "its certificate expired at {}",
            schedule::timestamp(kubeconfig.not_after())
        ))
    } else {
        None
    }
}
