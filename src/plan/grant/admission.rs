//! Whether a grant may have its Secret, and a kubeconfig in it.

use std::{fmt::Display, time::Duration};

use crate::{
    api::{
        Certificate, Level, Problem, Reason, SecretFormat, Source, clusters_that_need,
        is_tenants_label, names,
    },
    input::duration,
    model::{Cluster, Grant},
    plan::{Input, ObservedGrant, Progress, agent::presence, kubeconfig::Request},
};

const MIN_TTL: Duration = Duration::from_mins(10);

/// Set if another program, or berth itself, needs the name of the grant's Secret.
pub fn reserved_name(input: &Input, observed: &ObservedGrant) -> Option<Problem> {
    let layout = &input.settings.layout;
    let grant = &observed.grant;
    let at = &grant.secret;
    // The grant's own Cluster counts before it exists.
    let own = clusters_that_need(layout, at).find(|cluster| *cluster == grant.cluster);
    let is_kubeconfig_secret =
        at.namespace == layout.output_namespace && names::is_kubeconfig_secret(&at.name);
    let is_ledger_or_export = (at.namespace == layout.namespace
        || at.namespace == layout.argocd_namespace)
        && at.name.starts_with("berth-");

    let cause = if let Some(cluster) = observed.name_needed_by.as_ref().or(own.as_ref()) {
        format!(
            "Cluster API, its providers or berth may need the name of Secret {at} for Cluster {cluster}"
        )
    } else if is_kubeconfig_secret || is_ledger_or_export {
        format!("berth needs the name of Secret {at}")
    } else {
        return None;
    };
    Some(Reason::GrantInvalid.because(format_args!(
        "{cause}. Create the grant with another spec.secret.name."
    )))
}

/// Set if the namespace is known to lack the level's label. The kubeconfig is then withdrawn.
pub fn closed_level(input: &Input, grant: &Grant) -> Option<Problem> {
    let level = &grant.spec.level;
    if !input.seen.grants.is_closed(level) {
        return None;
    }
    // No label helps with a level that does not exist.
    unavailable_level(input, grant).or_else(|| {
        Some(Reason::LevelClosed.because(format_args!(
            "The level {level} is not open to this namespace. An administrator opens it with \
             `kubectl label namespace {} {}=true`.",
            grant.key.namespace,
            level.label()
        )))
    })
}

/// What to ask the source for. Fails if nothing may be issued, though what the grant has stays.
pub fn request<'a>(
    input: &Input,
    observed: &ObservedGrant,
    cluster: &'a Cluster,
) -> Result<Request<'a>, Progress> {
    let grant = &*observed.grant;
    let ttl = valid_ttl(input, grant)?;
    let refusal = invalid_label(grant)
        .or_else(|| invalid_format(input, grant))
        .or_else(|| unavailable_level(input, grant))
        .or_else(|| too_many(input, observed));
    if let Some(problem) = refusal {
        return Err(problem.into());
    }
    if !has_had_kubeconfig(input, grant) {
        let admitted = first_fill(input, cluster);
        if !admitted.is_done() {
            return Err(admitted);
        }
    }
    let is_level_known = input.seen.grants.open_levels.is_some();
    Ok(Request {
        cluster,
        role: grant.role(),
        level: grant.spec.level.clone(),
        ttl,
        renewal: None,
        permission: if is_level_known {
            Progress::Done
        } else {
            Progress::Pending
        },
        also_new: &[],
    })
}

/// This goes by the ledger, since the tenant can make its Secret look filled.
fn has_had_kubeconfig(input: &Input, grant: &Grant) -> bool {
    let was_issued_to_it = |certificate: &Certificate| {
        let holder = certificate
            .grant
            .as_ref()
            .and_then(|holder| holder.uid.as_ref());
        holder == Some(&grant.revision.uid)
            && certificate.checksum.is_some()
            && certificate.expires_at > input.now
    };
    input
        .known_ledger()
        .is_some_and(|ledger| ledger.certificates.iter().any(was_issued_to_it))
}

fn first_fill(input: &Input, cluster: &Cluster) -> Progress {
    if cluster.deleted_at.is_some() {
        Reason::Deleting
            .because("The Cluster is being deleted.")
            .into()
    } else if cluster.paused {
        Reason::Paused.because("The Cluster is paused.").into()
    } else {
        presence::proof(input)
    }
}

fn valid_ttl(input: &Input, grant: &Grant) -> Result<Option<Duration>, Problem> {
    let Some(text) = &grant.spec.ttl else {
        return Ok(None);
    };
    let settings = input.settings;
    let invalid =
        |cause: &dyn Display| Reason::GrantInvalid.because(format_args!("Mend spec.ttl: {cause}."));
    let ttl = duration::parse(text).map_err(|error| invalid(&error))?;
    if settings.source == Source::Tbot && grant.spec.level.is_default() {
        return Err(invalid(
            &"with --credentials=tbot the level default is a copy of the Cluster's kubeconfig, so \
              leave it out",
        ));
    }
    if !(MIN_TTL..=settings.kubeconfig_ttl).contains(&ttl) {
        return Err(invalid(&format_args!(
            "it may be from 10m to berth's --kubeconfig-ttl, which is {}m",
            settings.kubeconfig_ttl.as_secs() / 60
        )));
    }
    Ok(Some(ttl))
}

fn invalid_label(grant: &Grant) -> Option<Problem> {
    let mut labels = grant.spec.secret.labels.iter();
    let (key, _) = labels.find(|(key, value)| !is_tenants_label(key, value))?;
    Some(Reason::GrantInvalid.because(format_args!(
        "Take {key:?} out of spec.secret.labels: it is no valid label, or one of berth's, \
         Teleport's or Argo CD's."
    )))
}

fn invalid_format(input: &Input, grant: &Grant) -> Option<Problem> {
    let is_copy = input.settings.source == Source::Tbot && grant.spec.level.is_default();
    (is_copy && grant.spec.secret.format == SecretFormat::Files).then(|| {
        Reason::GrantInvalid.because(
            "With --credentials=tbot the level default is a copy of tbot's kubeconfig, so create \
             the grant without spec.secret.format.",
        )
    })
}

fn unavailable_level(input: &Input, grant: &Grant) -> Option<Problem> {
    let level = &grant.spec.level;
    (!level.is_default() && !input.settings.can_lock(level)).then(|| {
        let mut levels = vec![Level::default().to_string()];
        let others = input
            .settings
            .levels
            .keys()
            .filter(|level| !level.is_default());
        levels.extend(others.map(Level::to_string));
        Reason::LevelUnavailable.because(format_args!(
            "berth has no level {level}, only: {}. An administrator adds one by running berth with \
             --join-token and --access-level={level}=TOKEN.",
            levels.join(", ")
        ))
    })
}

fn too_many(input: &Input, observed: &ObservedGrant) -> Option<Problem> {
    let limit = input.settings.limits.grants;
    (observed.rank >= limit).then(|| {
        Reason::TooManyGrants.because(format_args!(
            "This namespace has {limit} older grants, which is all that --max-grants allows. \
             Delete one."
        ))
    })
}
