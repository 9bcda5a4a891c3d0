//! Copies of the kubeconfig in the places and shapes that Flux and Argo CD read.

mod argocd;

pub use self::argocd::additions::to_record as argocd_additions;
use super::record;
use crate::{
    api::{
        Certificate, Export, Field, Level, Problem, Reason, Role, State, names::EXPORT_SELECTOR,
    },
    credential::Kubeconfig,
    model::{Cluster, Fields, Time},
    plan::{Input, Part, Policy, Progress, ledger, want},
};

/// Whether an export exists whose permission is unknown, so it is neither renewed nor withdrawn.
pub fn is_any_in_doubt(input: &Input) -> bool {
    Export::ALL
        .into_iter()
        .any(|export| is_allowed(input, export).is_err() && input.owned(export.role()).is_some())
}

pub fn is_any_held(input: &Input) -> bool {
    Export::ALL
        .into_iter()
        .any(|export| input.owned(export.role()).is_some())
}

/// `reachable` says whether a request through Teleport works. Where none is made, it says whether
/// Teleport lists the agent.
pub fn plan(
    input: &Input,
    cluster: &Cluster,
    kubeconfig: Option<&Kubeconfig>,
    reachable: &Progress,
) -> Part {
    let part = Part::all(
        Export::ALL.map(|export| match (kubeconfig, is_wanted(input, export)) {
            (_, Ok(false)) => withdraw(input, export),
            (None, _) => expire(input, export),
            // Leave the export alone until it is known whether it is allowed.
            (Some(_), Err(problem)) => Part::from(problem).and(expire(input, export)),
            (Some(kubeconfig), Ok(true)) => write(input, export, kubeconfig, reachable),
        }),
    );
    let mut exports = input.settings.exports.iter();
    if !exports.all(|export| is_allowed(input, *export) == Ok(false)) {
        return part;
    }
    part.or_blocked(|| {
        Reason::ExportNotAllowed.because(format_args!(
            "Nothing is exported for Flux until the namespace {} has the label {EXPORT_SELECTOR}.",
            cluster.key.namespace
        ))
    })
}

/// For a Cluster that gets no new kubeconfig.
pub fn without_renewal(input: &Input) -> Part {
    Part::all(Export::ALL.map(|export| match input.policy(export.role()) {
        Policy::Withdraw | Policy::Delete => withdraw(input, export),
        _ => expire(input, export),
    }))
}

/// Whether this Cluster may have the export. Fails while that is unknown.
fn is_allowed(input: &Input, export: Export) -> Result<bool, Problem> {
    match export {
        // Whoever can read the namespace's Secrets gets the kubeconfig, so the namespace must opt in.
        Export::Flux => input.seen.namespace_allows_export.clone(),
        // Without its project, a first export would be refused to that project's Applications.
        Export::Argocd if input.owned(Role::ArgoExport).is_none() => {
            input.seen.argocd_project.clone().map(|_| true)
        }
        Export::Argocd => Ok(true),
    }
}

fn is_wanted(input: &Input, export: Export) -> Result<bool, Problem> {
    let role = export.role();
    let may_write = input.policy(role) == Policy::Maintain || input.owned(role).is_some();
    if may_write && input.settings.exports.contains(&export) {
        is_allowed(input, export)
    } else {
        Ok(false)
    }
}

fn write(input: &Input, export: Export, kubeconfig: &Kubeconfig, reachable: &Progress) -> Part {
    if !record::is_own_recorded(input, kubeconfig) {
        return Part::from(record::progress(input)).and(expire(input, export));
    }
    match render(input, export, kubeconfig, reachable) {
        Some(fields) => want::present(input, export.role(), fields),
        None => withdraw(input, export),
    }
}

/// `None` if this kubeconfig cannot be expressed in the export's format.
fn render(
    input: &Input,
    export: Export,
    kubeconfig: &Kubeconfig,
    reachable: &Progress,
) -> Option<Fields> {
    match export {
        Export::Flux => Some(
            input
                .watched_by_flux(Role::FluxExport)
                .with(Field::FluxKubeconfig, kubeconfig.bytes()),
        ),
        Export::Argocd => argocd::render(input, kubeconfig, reachable),
    }
}

fn withdraw(input: &Input, export: Export) -> Part {
    let Some(stored) = input
        .owned(export.role())
        .filter(|stored| stored.fields.holds_key())
    else {
        return Part::done();
    };
    want::present(
        input,
        export.role(),
        stored.fields.clone().without_credentials(),
    )
}

/// An existing export keeps its credentials until they expire or are revoked.
fn expire(input: &Input, export: Export) -> Part {
    let Some(stored) = input.owned(export.role()) else {
        return Part::done();
    };
    let is_for_earlier_cluster = input
        .cluster()
        .is_some_and(|cluster| !stored.belongs_to(cluster));
    let secret_has_expired = input
        .owned(Role::Kubeconfig)
        .is_some_and(|secret| secret.is_in_state(State::Expired));
    let has_none_that_works =
        input.known_ledger().is_some() && own_kubeconfigs_work_until(input) <= Some(input.now);
    if is_for_earlier_cluster || secret_has_expired || has_none_that_works {
        withdraw(input, export)
    } else {
        Part::done()
    }
}

fn own_kubeconfigs_work_until(input: &Input) -> Option<Time> {
    let own = input.known_ledger()?;
    let (valid, revoked): (Vec<&Certificate>, Vec<&Certificate>) = own
        .certificates
        .iter()
        .filter(|certificate| certificate.grant.is_none() && certificate.expires_at > input.now)
        .partition(|certificate| ledger::stays_valid(input, certificate));
    let lockable = valid.iter().map(|certificate| certificate.expires_at);
    // berth replaces a kubeconfig that it cannot lock as soon as it can, so the export has a revoked
    // one even while an earlier one still works.
    if !revoked.is_empty() && input.settings.can_lock(&Level::default()) {
        return lockable.max();
    }
    lockable.chain(own.unlockable_until).max()
}
