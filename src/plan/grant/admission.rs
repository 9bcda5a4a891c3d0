//! Whether a grant may have its Secret, and a kubeconfig in it.

use std::time::Duration;

use crate::{
    api::{Problem, Reason, Role, Source, is_tenants_label, names},
    input::duration,
    model::{Cluster, Grant},
    plan::{
        agent::presence,
        core::{Namespace, Planner, Progress, Ranked},
        kubeconfig::Order,
        revocation,
    },
};

const MIN_TTL: Duration = Duration::from_mins(10);
/// What follows a Cluster's name in those of Cluster API's Secrets.
const CLUSTER_API_SECRETS: [&str; 5] = ["kubeconfig", "ca", "sa", "etcd", "proxy"];

/// Set if Cluster API or berth needs the Secret's name, which the grant would take first.
pub fn reserved_name(planner: &Planner, grant: &Grant) -> Option<Problem> {
    let (layout, at) = (&planner.settings.layout, &grant.secret);
    let suffix = (at.name.strip_prefix(&*grant.cluster.name)).and_then(|it| it.strip_prefix('-'));
    let mut beside = Role::ALL
        .into_iter()
        .filter(|it| it.kind() == grant.role().kind());
    let is_berths = match &at.namespace {
        it if *it == layout.output_namespace && names::is_kubeconfig_secret(&at.name) => true,
        it if *it == layout.namespace || *it == layout.argocd_namespace => {
            at.name.starts_with("berth-")
        }
        _ => false,
    };
    let owner = if suffix.is_some_and(|it| CLUSTER_API_SECRETS.contains(&it)) {
        "Cluster API"
    } else if is_berths || beside.any(|role| planner.place(role) == *at) {
        "berth"
    } else {
        return None;
    };
    Some(Reason::GrantInvalid.because(format_args!(
        "{owner} needs the name of Secret {at}. Create the grant with another spec.secret.name."
    )))
}

/// Set if the namespace is known to lack the level's label. The kubeconfig is then withdrawn.
pub fn closed_level(planner: &Planner, grant: &Grant) -> Option<Problem> {
    let level = &grant.spec.level;
    planner.seen.grants.is_closed(level).then(|| {
        Reason::LevelClosed.because(format_args!(
            "The level {level} is not open to this namespace. An administrator opens it with `kubectl label namespace {} {}=true`.",
            grant.key.namespace,
            level.label()
        ))
    })
}

/// What to ask the source for. Fails if nothing may be issued, though what the grant has stays.
pub fn order(planner: &Planner, ranked: &Ranked, cluster: &Cluster) -> Result<Order, Progress> {
    let grant = &*ranked.grant;
    let ttl = valid_ttl(planner, grant)?;
    let refusal = (invalid_label(grant).or_else(|| unavailable_level(planner, grant)))
        .or_else(|| too_many(planner, ranked));
    // From the ledger, since the tenant can make its Secret look filled.
    let admitted =
        Progress::from(refusal).then(|| match revocation::of_grant(planner, grant).next() {
            Some(_) => Progress::Done,
            None => first_fill(planner, cluster),
        });
    if !admitted.is_done() {
        return Err(admitted);
    }
    let permission = match &planner.seen.grants.namespace {
        Namespace::Open(_) => Progress::Done,
        Namespace::Unlisted(problem) => problem.clone().into(),
        Namespace::Unseen => Progress::Pending,
    };
    Ok(Order {
        level: grant.spec.level.clone(),
        ttl,
        permission,
    })
}

fn first_fill(planner: &Planner, cluster: &Cluster) -> Progress {
    if cluster.deleted_at.is_some() {
        Reason::Deleting
            .because("The Cluster is being deleted.")
            .into()
    } else if cluster.paused {
        Reason::Paused.because("The Cluster is paused.").into()
    } else {
        presence::proof(planner)
    }
}

fn valid_ttl(planner: &Planner, grant: &Grant) -> Result<Option<Duration>, Problem> {
    let (Some(text), settings) = (&grant.spec.ttl, planner.settings) else {
        return Ok(None);
    };
    let invalid = |cause: &dyn std::fmt::Display| {
        Reason::GrantInvalid.because(format_args!("Mend spec.ttl: {cause}."))
    };
    match duration::parse(text).map_err(|error| invalid(&error))? {
        _ if settings.source == Source::Tbot && grant.spec.level.is_default() => Err(invalid(
            &"with --credentials=tbot the level default is a copy of the Cluster's kubeconfig, so leave it out",
        )),
        ttl if (MIN_TTL..=settings.kubeconfig_ttl).contains(&ttl) => Ok(Some(ttl)),
        _ => Err(invalid(&format_args!(
            "it may be from 10m to berth's --kubeconfig-ttl, which is {}m",
            settings.kubeconfig_ttl.as_secs() / 60
        ))),
    }
}

fn invalid_label(grant: &Grant) -> Option<Problem> {
    let mut labels = grant.spec.secret.labels.iter();
    let (key, _) = labels.find(|(key, value)| !is_tenants_label(key, value))?;
    Some(Reason::GrantInvalid.because(format_args!(
        "Take {key:?} out of spec.secret.labels: it is no valid label, or one of berth's, Teleport's or Argo CD's."
    )))
}

fn unavailable_level(planner: &Planner, grant: &Grant) -> Option<Problem> {
    let level = &grant.spec.level;
    (!level.is_default() && !planner.settings.can_lock(level)).then(|| {
        Reason::LevelUnavailable.because(format_args!(
            "berth has no level {level}. An administrator adds it by running berth with --join-token and --access-level={level}=TOKEN."
        ))
    })
}

fn too_many(planner: &Planner, ranked: &Ranked) -> Option<Problem> {
    let limit = planner.settings.limits.grants;
    (ranked.rank >= limit).then(|| {
        Reason::TooManyGrants.because(format_args!(
            "This namespace has {limit} older grants, which is all that --max-grants allows. Delete one."
        ))
    })
}
