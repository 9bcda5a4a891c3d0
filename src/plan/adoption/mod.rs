//! All that knows of giantswarm/teleport-operator: taking its Clusters over with `--adopt`, and
//! staying out of its way without.

use std::sync::Arc;

use super::core::{Credential, Origin, Planner, Progress, Refusal, Settings};
use crate::{
    api::{Field, Naming, Problem, Reason, Role},
    model::{Cluster, Fields, Stored, values},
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
pub fn applies(planner: &Planner) -> bool {
    // tbot's Secret does not say which Cluster of this name it is for.
    let is_for_namesake = |secret: &Stored| {
        !secret.is_labelled()
            && (planner.seen.namesakes.iter()).any(|it| it.has_finalizer(FINALIZER))
    };
    planner.cluster().is_some_and(|cluster| {
        cluster.has_finalizer(FINALIZER)
            || (planner.found(Role::Kubeconfig))
                .is_some_and(|it| it.is_written_by_tbot() && !is_for_namesake(it))
    })
}

/// The old operator knows only global names, and its agents run under them.
pub fn naming(settings: &Settings, cluster: &Cluster) -> Option<Naming> {
    (settings.adopt && cluster.has_finalizer(FINALIZER)).then_some(Naming::Global)
}

pub fn is_under_way(planner: &Planner) -> bool {
    planner.settings.adopt && applies(planner)
}

/// Whether the old operator may have left an object of this role, which our watches miss.
pub fn may_have_left(planner: &Planner, role: Role) -> bool {
    ROLES.contains(&role) && is_under_way(planner)
}

/// Reads the old operator's objects of these roles, if it looked after this Cluster.
pub fn read_objects(planner: &mut Planner, roles: &[Role]) -> Progress {
    let roles = if applies(planner) { roles } else { &[] };
    Progress::all(roles.iter().map(|&role| planner.read_uncached(role)))
}

/// Decides on an object that has one of our names and none of our labels.
pub fn take_over(planner: &Planner, role: Role, stored: &Stored) -> Result<(), Refusal> {
    let has_its_shape = match role {
        Role::Kubeconfig => stored.is_written_by_tbot(),
        Role::NodeToken => stored.fields.has(Field::JoinToken),
        Role::AgentConfig | Role::TbotConfig => stored.fields.has(Field::Values),
        _ => false,
    };
    match has_its_shape && applies(planner) {
        false => Err(Refusal::NOT_OURS),
        true if planner.settings.adopt => Ok(()),
        true => Err(Refusal {
            reason: Reason::AdoptionRequired,
            advice: "was made for teleport-operator. Stop that operator and run berth with --adopt",
        }),
    }
}

/// Why berth leaves this Cluster to the old operator.
pub fn refusal(planner: &Planner, cluster: &Cluster) -> Option<Problem> {
    (cluster.has_finalizer(FINALIZER) && !planner.settings.adopt).then(|| {
        Reason::AdoptionRequired.because("teleport-operator looks after this Cluster. Stop that operator and run berth with --adopt, or leave the Cluster to it with the label berth.dev/ignore.")
    })
}

/// Even a placeholder stops the old operator from configuring tbot, and ours may have been made
/// a moment before its finalizer came.
pub fn make_way(planner: &mut Planner) {
    let is_placeholder =
        |it: &Arc<Stored>| it.is_labelled() && !it.fields.has(Field::Adopted) && !it.was_filled();
    if planner.owned(Role::Kubeconfig).is_some_and(is_placeholder) {
        planner.remove(Role::Kubeconfig);
    }
}

/// A Secret that is to get our labels, and the kubeconfig that the old operator's tbot put in it.
pub fn kubeconfig<'a>(
    planner: &Planner<'a>,
    role: Role,
) -> Option<(&'a Stored, Option<Credential>)> {
    let secret = planner.owned(role)?;
    let held = || {
        Some(Credential {
            kubeconfig: secret.kubeconfig()?.clone(),
            origin: Origin::Adopted,
            renewal: None,
        })
    };
    (planner.settings.adopt && !secret.is_labelled() && secret.fields.has(Field::ManagedBy))
        .then(|| (&**secret, held()))
}

/// Adds what lets the old operator's tbot go on writing the Secret.
pub fn keep_writer(fields: Fields, secret: &Stored) -> Fields {
    (fields.with_tbots_fields(&secret.fields)).with(Field::Adopted, "true")
}

/// Keeps the old operator's tbot output running, while nothing else renews the kubeconfig.
pub fn keep_output(planner: &mut Planner) -> Option<Progress> {
    let config = planner.owned(Role::TbotConfig)?;
    let labelled = (planner.watched_by_flux(Role::TbotConfig))
        .with_optional(Field::Values, config.fields.text(Field::Values));
    Some(planner.ensure(Role::TbotConfig, labelled))
}

/// The old finalizer stays until every object is adopted, since nothing else records that.
pub fn needs_finalizer(planner: &Planner, cluster: &Cluster) -> bool {
    let is_done = |role| match planner.owned(role) {
        Some(stored) => stored.is_labelled(),
        None => role != Role::Ledger && planner.memory.uncached(role).is_some(),
    };
    cluster.has_finalizer(FINALIZER) && !(is_done(Role::Ledger) && ROLES.into_iter().all(is_done))
}

/// The Teleport version that the old operator pinned. Without it Helm would move the agent to its
/// chart's version, so it stays until `--teleport-version` replaces it.
pub fn pinned_version(planner: &Planner) -> Option<String> {
    let config = planner.owned(Role::AgentConfig)?;
    match config.is_labelled() {
        _ if planner.settings.teleport_version.is_some() => None,
        true => config.fields.text(Field::AdoptedVersion).map(Into::into),
        false => values::version_in(config.fields.text(Field::Values)?),
    }
}
