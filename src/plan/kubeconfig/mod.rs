//! A kubeconfig kept fresh in a Secret: obtained from a source, checked, published, probed, renewed
//! and expired. Nothing here is tied to one Secret but [`CLUSTER_SECRET`] and the exports.

pub mod export;
mod probe;
mod secret;
pub mod source;
#[cfg(test)]
mod tests;

use self::source::{SourceInput, SourceOutput};
use super::{
    adoption,
    core::{Credential, Origin, Planner, Progress},
};
use crate::{
    api::{Problem, Role, Source, State, Status},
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
    delivery: Progress,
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
) -> Obtained {
    let current = secret.current(planner);
    if cluster.paused && current.is_none() && !planner.was_filled(secret.0) {
        return Obtained {
            credential: None,
            bot: Progress::Pending,
            delivery: Progress::Done,
        };
    }
    let input = SourceInput {
        cluster,
        role: secret.0,
        current: current.as_ref(),
        renewal,
    };
    let SourceOutput {
        bot,
        newer,
        delivery,
    } = source::ask(planner, input);
    let is_adopted = (current.as_ref()).is_some_and(|held| held.origin == Origin::Adopted);
    let keeps_output = is_adopted && newer.is_none() && planner.settings.source != Source::Tbot;
    // An adopted kubeconfig is replaced only once its former writer has been stopped.
    let is_in_charge = !cluster.paused
        && (keeps_output
            .then(|| adoption::keep_output(planner))
            .flatten())
        .unwrap_or_else(|| source::take_charge(planner))
        .is_done();
    let may_replace = (is_in_charge || !is_adopted) && !input.must_wait_for_own_agent(planner);
    let credential = newer.filter(|_| may_replace).or(current);
    Obtained {
        credential,
        bot,
        delivery,
    }
}

/// The kubeconfig for the exports of a Cluster whose own Secret is withdrawn.
pub fn obtain_for_exports(planner: &mut Planner, cluster: &Cluster) -> Option<Kubeconfig> {
    let current = CLUSTER_SECRET.current(planner);
    let input = SourceInput {
        cluster,
        role: CLUSTER_SECRET.0,
        current: current.as_ref(),
        renewal: None,
    };
    let newer = source::ask(planner, input).newer;
    newer.or(current).map(|held| held.kubeconfig)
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
