//! A kubeconfig kept fresh in a Secret: obtained from a source, checked, recorded, published,
//! probed, renewed and expired. Only [`CLUSTER_SECRET`] and the exports are tied to one Secret.

pub mod export;
mod probe;
mod record;
mod secret;
pub mod source;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::source::{SourceInput, SourceOutput};
use super::{
    adoption,
    core::{Credential, Planner, Progress},
};
use crate::{
    api::{Level, Problem, Reason, Role, Source, State, Status},
    credential::Kubeconfig,
    model::Cluster,
};

pub use self::secret::{KubeconfigSecret, pending};

/// The Secret that every Cluster has.
pub const CLUSTER_SECRET: KubeconfigSecret = KubeconfigSecret(Role::Kubeconfig);

/// The kubeconfig that a Secret should hold, and the state of its source.
pub struct Obtained {
    pub credential: Option<Credential>,
    /// The condition `BotReady`.
    pub bot: Progress,
    /// Why a kubeconfig that is wanted now is not coming.
    pub delivery: Progress,
}

/// What is asked for, if it is not the Cluster's own kubeconfig.
pub struct Order {
    pub level: Level,
    pub ttl: Option<Duration>,
    /// Done if a new certificate may be issued. The one in the Secret stays either way.
    pub permission: Progress,
}

impl Default for Order {
    fn default() -> Self {
        Self {
            level: Level::default(),
            ttl: None,
            permission: Progress::Done,
        }
    }
}

pub struct Published {
    pub state: State,
    /// What readers find in the Secret now.
    pub credential: Option<Credential>,
    /// The condition `KubeconfigReady`.
    pub progress: Progress,
}

/// Asks the source for a kubeconfig, if the Secret has none or its renewal is due.
pub fn obtain(
    planner: &mut Planner,
    secret: KubeconfigSecret,
    cluster: &Cluster,
    renewal: Option<&str>,
    order: Order,
) -> Obtained {
    let current = secret.current(planner);
    if cluster.paused && current.is_none() && !planner.was_filled(secret.0) {
        return Obtained {
            credential: None,
            bot: Progress::Pending,
            delivery: Progress::Done,
        };
    }
    let permission = order.permission.and(record::room(planner, secret.0));
    let input = SourceInput {
        cluster,
        role: secret.0,
        current: current.as_ref(),
        renewal,
        level: &order.level,
        ttl: order.ttl,
        permission: &permission,
    };
    let SourceOutput {
        bot,
        newer,
        mut delivery,
    } = source::ask(planner, input);
    let newer = newer.filter(|_| !input.must_wait_for_own_agent(planner));
    let newer = match newer.map(|it| record::ensure(planner, secret.0, it, &permission)) {
        Some(Err(unrecorded)) => {
            delivery = unrecorded;
            None
        }
        newer => newer.and_then(Result::ok),
    };
    if delivery
        .problem()
        .is_some_and(|it| it.reason == Reason::LimitReached)
    {
        record::wake_for_room(planner);
    }
    Obtained {
        credential: newer.or(current),
        bot,
        delivery,
    }
}

/// The same for the Cluster's own Secret, which may have come from another source, or from the old
/// operator.
pub fn obtain_own(planner: &mut Planner, cluster: &Cluster, renewal: Option<&str>) -> Obtained {
    let mut obtained = obtain(planner, CLUSTER_SECRET, cluster, renewal, Order::default());
    let adopted = (CLUSTER_SECRET.adopted(planner)).filter(|_| obtained.credential.is_some());
    let keeps_output = adopted.is_some()
        && adopted == obtained.credential
        && planner.settings.source != Source::Tbot;
    let is_in_charge = !cluster.paused
        && (keeps_output
            .then(|| adoption::keep_output(planner))
            .flatten())
        .unwrap_or_else(|| source::take_charge(planner))
        .is_done();
    // An adopted kubeconfig is replaced only once its former writer has been stopped.
    if !is_in_charge && adopted.is_some() {
        obtained.credential = adopted;
    }
    obtained
}

/// The kubeconfig for the exports of a Cluster whose own Secret is withdrawn.
pub fn obtain_for_exports(planner: &mut Planner, cluster: &Cluster) -> Option<Kubeconfig> {
    let obtained = obtain(planner, CLUSTER_SECRET, cluster, None, Order::default());
    obtained.credential.map(|held| held.kubeconfig)
}

/// `blocker` is the first thing that keeps the Secret from being filled.
pub fn publish(
    planner: &mut Planner,
    secret: KubeconfigSecret,
    obtained: &Obtained,
    blocker: Option<&Problem>,
) -> Published {
    let (state, written) = secret.publish(planner, obtained.credential.as_ref(), blocker);
    Published {
        state,
        credential: secret.stored(planner).filter(|_| state == State::Ready),
        progress: match written {
            Progress::Done => written,
            _ => obtained.delivery.clone().and(written),
        },
    }
}

/// Probes the published kubeconfig, and keeps it in memory. Returns the condition `Reachable`.
pub fn verify(
    planner: &mut Planner,
    secret: KubeconfigSecret,
    cluster: &Cluster,
    published: &Published,
    before: &Status,
) -> Progress {
    let credential = published.credential.as_ref();
    let reachable = match cluster.paused {
        true => Progress::Pending,
        false => probe::plan(planner, cluster, secret.0, credential, before),
    };
    let retained = credential.map(|it| (secret.0, it.clone(), reachable.clone()));
    planner.retained.published.extend(retained);
    reachable
}

/// Only removes expired credentials, for a Cluster that berth may not otherwise change.
pub fn expire(planner: &mut Planner) {
    CLUSTER_SECRET.expire(planner);
    export::expire_all(planner);
}
