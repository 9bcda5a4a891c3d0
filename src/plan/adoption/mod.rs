//! All that the plan knows of giantswarm/teleport-operator: taking its Clusters over with
//! `--adopt`, and staying out of its way without.
//!
//! Adoption changes a Cluster's names, its claim, its first kubeconfig, its agent's version and its
//! finalizers, and who owns the objects that were left. Each of these calls this module from one file.

mod kubeconfig;

pub(super) use self::kubeconfig::{claim_secret, keep_kubeconfig};
use super::{Gathered, Input, Observed, Refusal, Settings};
use crate::{
    api::{Field, Naming, Problem, Reason, Role},
    model::{Cluster, Stored, values},
};

pub const FINALIZER: &str = "teleport.finalizer.giantswarm.io";

/// The objects that the old operator, or its tbot, creates under our names.
const ROLES: [Role; 4] = [
    Role::Kubeconfig,
    Role::NodeToken,
    Role::AgentConfig,
    Role::TbotConfig,
];

/// Whether the old operator managed this Cluster. Its finalizer is the last sign that we remove.
fn applies(seen: &Observed, gathered: &Gathered) -> bool {
    let Some(cluster) = seen.subject.cluster() else {
        return false;
    };
    // tbot's Secret does not say which Cluster of this name it is for.
    let is_for_namesake = |secret: &Stored| {
        !secret.is_labelled()
            && seen
                .namesakes
                .iter()
                .any(|namesake| namesake.has_finalizer(FINALIZER))
    };
    let secret = gathered.found(seen, Role::Kubeconfig);
    cluster.has_finalizer(FINALIZER)
        || secret.is_some_and(|secret| secret.is_written_by_tbot() && !is_for_namesake(secret))
}

/// The old operator knows only global names, and its agents run under them.
pub(super) fn naming(settings: &Settings, cluster: &Cluster) -> Option<Naming> {
    (settings.adopt && cluster.has_finalizer(FINALIZER)).then_some(Naming::Global)
}

/// The roles of which the old operator may have left an object, which our watches miss.
pub(super) fn inherited_roles(
    settings: &Settings,
    seen: &Observed,
    gathered: &Gathered,
) -> &'static [Role] {
    if settings.adopt && applies(seen, gathered) {
        &ROLES
    } else {
        &[]
    }
}

/// Decides on an object that has one of our names and none of our labels. `Ok` takes it over.
pub fn take_over(
    settings: &Settings,
    seen: &Observed,
    gathered: &Gathered,
    role: Role,
    stored: &Stored,
) -> Result<(), Refusal> {
    let has_its_shape = match role {
        Role::Kubeconfig => stored.is_written_by_tbot(),
        Role::NodeToken => stored.fields.has(Field::JoinToken),
        Role::AgentConfig | Role::TbotConfig => stored.fields.has(Field::Values),
        _ => false,
    };
    if !has_its_shape || !applies(seen, gathered) {
        Err(Refusal::NOT_OURS)
    } else if settings.adopt {
        Ok(())
    } else {
        Err(Refusal {
            reason: Reason::AdoptionRequired,
            advice: "was made for teleport-operator. Stop that operator and run berth with --adopt",
        })
    }
}

/// Why berth leaves this Cluster to the old operator.
pub(super) fn refusal(input: &Input, cluster: &Cluster) -> Option<Problem> {
    (cluster.has_finalizer(FINALIZER) && !input.settings.adopt).then(|| {
        Reason::AdoptionRequired.because(
            "teleport-operator looks after this Cluster. Stop that operator and run berth with \
             --adopt, or leave the Cluster to it with the label berth.dev/ignore.",
        )
    })
}

/// Even a placeholder stops the old operator from configuring tbot, and ours may have been made a
/// moment before its finalizer came.
pub(super) fn must_make_way(refusal: &Problem, cluster: &Cluster, secret: &Stored) -> bool {
    let is_placeholder =
        secret.is_labelled() && !secret.fields.has(Field::Adopted) && !secret.was_filled();
    refusal.reason == Reason::AdoptionRequired && !cluster.paused && is_placeholder
}

/// The Cluster's finalizers without the old operator's. That one stays, and this is `None`, until
/// every object is adopted, since nothing else records the adoption.
pub(super) fn finalizers_once_adopted(input: &Input, cluster: &Cluster) -> Option<Vec<String>> {
    let is_adopted = |role| match input.owned(role) {
        Some(stored) => stored.is_labelled(),
        None => input.gathered.uncached.has(&role),
    };
    let is_done = !cluster.has_finalizer(FINALIZER) || ROLES.into_iter().all(is_adopted);
    is_done.then(|| cluster.finalizers_without(FINALIZER))
}

/// Whether berth removes this finalizer at the end of a deletion, as if it were its own.
pub(super) fn answers_for(settings: &Settings, finalizer: &str) -> bool {
    settings.adopt && finalizer == FINALIZER
}

/// The Teleport version that the old operator pinned. Without it Helm would move the agent to its
/// chart's version, so it stays until `--teleport-version` replaces it.
pub(super) fn pinned_version(input: &Input) -> Option<String> {
    let config = input.owned(Role::AgentConfig)?;
    if input.settings.teleport_version.is_some() {
        None
    } else if config.is_labelled() {
        config.fields.text(Field::AdoptedVersion).map(Into::into)
    } else {
        values::version_in(config.fields.text(Field::Values)?)
    }
}
