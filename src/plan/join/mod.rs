//! Join tokens. Each goes to the ledger first, then to Teleport, then to where tenants read it, so
//! that a crash at any point leaves no token that berth does not know of.

mod ledger;
mod recovery;
pub mod retirement;
mod rotation;
#[cfg(test)]
mod tests;

use self::rotation::Rotation;
use super::core::{Planner, Progress};
use crate::{
    api::{Entry, Field, Ledger, Purpose, Reason, Role},
    model::{Cluster, Time},
};

pub use self::{
    ledger::{drop_dead, predecessors},
    rotation::Desired,
};

pub struct Tokens {
    pub ledger: Option<Ledger>,
    /// Whether a registered, living token of each purpose is in the ledger.
    registered: Progress,
    /// The calls to Teleport that are due.
    pub called: Progress,
    /// Whether the node token is in its Secret.
    pub node: Progress,
}

pub fn plan(
    planner: &mut Planner,
    cluster: &Cluster,
    desired: &Desired,
    finalizer: &Progress,
) -> Tokens {
    let Rotation {
        ledger,
        progress,
        mut calls,
    } = rotation::plan(planner, cluster, desired);
    planner.after_confirmation(|planner| {
        calls.extend(ledger::predecessors(planner).flat_map(|it| retirement::advance(planner, it)))
    });
    // Wait for the finalizer, or a deletion at this moment would leave the tokens unrevoked.
    let called = match finalizer {
        Progress::Pending => Progress::Pending,
        Progress::Done | Progress::Blocked(_) => ledger::call(planner, calls),
    };
    let node = ledger.as_ref().and_then(|it| it.published(Purpose::Node));
    let node = node.map_or(Progress::Pending, |entry| {
        let fields =
            (planner.base_fields(Role::NodeToken)).with(Field::JoinToken, entry.token.expose());
        planner.ensure(Role::NodeToken, fields)
    });
    Tokens {
        ledger,
        registered: progress,
        called,
        node,
    }
}

pub fn remove(planner: &mut Planner) -> Progress {
    planner.remove(Role::NodeToken)
}

/// Updates only `exported_until`, for a paused or deleted Cluster whose exports are still renewed.
pub fn reserve_name(planner: &mut Planner, exported_until: Option<Time>) {
    if let Some(mut next) = planner
        .ledger()
        .filter(|it| it.exported_until < exported_until)
        .cloned()
    {
        next.exported_until = exported_until;
        ledger::write(planner, &next);
    }
}

/// The earliest expiry of the tokens in use. `before` counts until the newest are published.
pub fn expiry(planner: &Planner, ledger: Option<&Ledger>, before: Option<Time>) -> Option<Time> {
    let newest = [Purpose::Node, Purpose::Agent].map(|purpose| ledger?.published(purpose));
    let newest = || newest.into_iter().flatten();
    let is_behind =
        newest().next().is_none() || !newest().all(|entry| ledger::is_in_use(planner, entry));
    let expiries = newest().map(|entry| entry.expires_at);
    expiries.chain(before.filter(|_| is_behind)).min()
}

/// Whether both tokens were made for this request to renew.
pub fn answers(ledger: Option<&Ledger>, renewal: Option<&str>) -> bool {
    [Purpose::Node, Purpose::Agent].into_iter().all(|purpose| {
        let published = ledger.and_then(|ledger| ledger.published(purpose));
        published.is_some_and(|entry| entry.is_registered() && entry.renewal.as_deref() == renewal)
    })
}

impl Tokens {
    pub fn for_agent(&self) -> Option<&Entry> {
        self.ledger.as_ref()?.published(Purpose::Agent)
    }

    /// Whether Teleport has both tokens. `roles` is the progress of choosing the agent's roles,
    /// which the agent's first token has to wait for.
    pub fn validity(&self, roles: &Progress) -> Progress {
        let unmet = self.registered.clone().and(self.called.clone());
        let registering =
            || Reason::InProgress.because("Join tokens are being registered in Teleport.");
        match &self.ledger {
            _ if self.registered.is_done() => Progress::Done,
            None => unmet,
            Some(ledger) if ledger.of(Purpose::Agent).next().is_some() => {
                unmet.or_blocked(registering)
            }
            Some(_) => roles.clone().and(unmet).or_blocked(registering),
        }
    }
}
