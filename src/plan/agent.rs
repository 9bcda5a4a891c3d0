//! The agent's values, and the references to them from its HelmRelease or App.

use super::{
    observed::{Link, Reference, Subject},
    ownership::Hold,
    planner::{Finding, Planner},
    settings::TokenHome,
    step::{ReferenceEdit, Request},
    values::{self, AgentValues, ChartLayout},
};
use crate::{
    api::{
        document::Document,
        field::Field,
        ledger::Entry,
        names::{self, Key, Role},
        reason::{Problem, Reason},
    },
    credential::token::Roles,
};

pub struct Agent {
    /// Whether the token stands where the agent reads it.
    pub token_published: Finding,
    pub configured: Finding,
}

/// The roles that the user values call for.
pub fn roles(planner: &mut Planner) -> Result<Roles, Finding> {
    let Some(version) = planner.seen.user_values.clone()? else {
        return Ok(Roles::Kube);
    };
    match &planner.memory.user_values {
        Some((read, roles)) if *read == version => Ok(roles.clone()?),
        _ => Err(planner.attempt(Request::ReadUserValues)),
    }
}

/// The roles that the text of the user values at `at` calls for.
pub fn roles_in(at: &Key, text: &str) -> Result<Roles, Problem> {
    values::agent_roles(text.as_bytes()).map_err(|error| {
        Reason::UserValuesInvalid.because(format_args!(
            "Mend the key `values` of ConfigMap {at}: {error}."
        ))
    })
}

pub fn plan(planner: &mut Planner, token: &Entry) -> Agent {
    let releases = &planner.seen.agent_releases;
    let layout = ChartLayout::of(
        releases
            .found
            .first()
            .and_then(|release| release.chart_version.as_deref()),
    );
    let home = planner.settings.agent_token_in;
    let secret = match home {
        TokenHome::Secret => ensure_values(planner, Role::AgentToken, layout, |layout| {
            values::agent_token(&token.token, layout)
        }),
        TokenHome::ConfigMap => Finding::Met,
    };

    // A token leaves the ConfigMap only once the agent can read it from the Secret.
    let config_map = planner
        .hold(Role::AgentConfig)
        .ours()
        .and_then(|stored| stored.document.text(Field::Values));
    let secret_in_use = secret.is_met() && is_referenced(planner, Role::AgentToken);
    let inline = home == TokenHome::ConfigMap
        || (!secret_in_use && config_map.and_then(values::token_in).is_some());
    let (settings, teleport_name) = (planner.settings, planner.teleport_name.clone());
    let agent_values = AgentValues {
        roles: token.roles,
        proxy_addr: &settings.proxy_addr,
        teleport_name: &teleport_name,
        teleport_version: settings.teleport_version.as_deref(),
        token: inline.then_some(&token.token),
    };
    let config = ensure_values(planner, Role::AgentConfig, layout, |layout| {
        values::agent_config(&agent_values, layout)
    });

    let (wanted, unwanted): (&[Role], &[Role]) = match home {
        TokenHome::Secret => (&[Role::AgentConfig, Role::AgentToken], &[]),
        TokenHome::ConfigMap if config.is_met() => (&[Role::AgentConfig], &[Role::AgentToken]),
        TokenHome::ConfigMap => (&[Role::AgentConfig], &[]),
    };
    let references = refer(planner, wanted).and(retire(planner, unwanted));
    let token_published = if home == TokenHome::Secret {
        secret.clone()
    } else {
        config.clone()
    };
    Agent {
        token_published,
        configured: config.and(secret).and(references),
    }
}

pub fn joined(planner: &Planner) -> Finding {
    let teleport = &planner.seen.teleport;
    match (&teleport.link, teleport.agent_joined) {
        (_, Some(true)) => Finding::Met,
        (Link::Connecting, _) => Finding::Working,
        (Link::Down(problem), _) => problem.clone().into(),
        (Link::Up(_), _) => Reason::AgentNotJoined
            .because(format_args!(
                "No agent of {} has joined Teleport. Once the cluster is up, look at its teleport-kube-agent pods.",
                planner.teleport_name
            ))
            .into(),
    }
}

/// Takes out the references to these objects, and then deletes them.
pub fn retire(planner: &mut Planner, roles: &[Role]) -> Finding {
    // A stranger's object under our name keeps its reference.
    let enrolled = planner.hold(Role::Ledger).ours().is_some()
        || matches!(&planner.seen.subject, Subject::InScope(cluster) if cluster.is_enrolled());
    let is_ours = |role: &&Role| {
        matches!(
            (planner.hold(**role), enrolled),
            (Hold::Ours(_), _) | (Hold::Vacant, true)
        )
    };
    let references: Vec<_> = roles
        .iter()
        .filter(is_ours)
        .map(|&role| reference(planner, role))
        .collect();
    for release in planner
        .seen
        .agent_releases
        .found
        .iter()
        .filter(|_| planner.settings.manage_references)
    {
        let remove: Vec<_> = references
            .iter()
            .filter(|entry| release.refers_to(entry))
            .cloned()
            .collect();
        if !remove.is_empty() {
            return planner.attempt(Request::EditReferences(ReferenceEdit {
                release: release.clone(),
                add: Vec::new(),
                remove,
            }));
        }
    }
    roles.iter().fold(Finding::Met, |finding, &role| {
        finding.and(planner.remove(role))
    })
}

fn ensure_values(
    planner: &mut Planner,
    role: Role,
    layout: ChartLayout,
    render: impl Fn(ChartLayout) -> String,
) -> Finding {
    let current = planner
        .hold(role)
        .ours()
        .and_then(|stored| stored.document.text(Field::Values));
    // While the release cannot be read, values that were right for it are not rewritten.
    let blind = planner.seen.agent_releases.unlisted.is_some();
    let layout = if blind && current == Some(&render(ChartLayout::Nested)) {
        ChartLayout::Nested
    } else {
        layout
    };
    let document = read_by_flux(planner, role).with(Field::Values, render(layout));
    planner.ensure(role, document)
}

pub fn read_by_flux(planner: &Planner, role: Role) -> Document {
    planner.marks(role).with(Field::FluxWatch, "Enabled")
}

pub fn reference(planner: &Planner, role: Role) -> Reference {
    Reference {
        kind: role.kind(),
        name: planner.place(role).name,
    }
}

/// True as well when there is no release to refer to it.
fn is_referenced(planner: &Planner, role: Role) -> bool {
    let releases = &planner.seen.agent_releases;
    let is_absent = releases.unlisted.is_none() || !planner.settings.manage_references;
    (releases.found.first()).map_or(is_absent, |release| {
        release.refers_to(&reference(planner, role))
    })
}

fn refer(planner: &mut Planner, roles: &[Role]) -> Finding {
    let releases = &planner.seen.agent_releases;
    if !planner.settings.manage_references {
        return Finding::Met;
    }
    let Some(release) = releases.found.first() else {
        let missing = || {
            Reason::AgentReleaseMissing.because(format_args!(
                "There is no HelmRelease or App {} to hand the agent its values. Create one, or run berth with --manage-references=false.",
                names::agent_release(&planner.settings.layout, &planner.seen.key)
            ))
        };
        return releases.unlisted.clone().unwrap_or_else(missing).into();
    };
    // A reference to an object that is missing would fail the release.
    if roles
        .iter()
        .any(|&role| planner.hold(role).ours().is_none())
    {
        return Finding::Working;
    }
    let add: Vec<_> = roles
        .iter()
        .map(|&role| reference(planner, role))
        .filter(|entry| !release.refers_to(entry))
        .collect();
    if add.is_empty() {
        return Finding::Met;
    }
    planner.attempt(Request::EditReferences(ReferenceEdit {
        release: release.clone(),
        add,
        remove: Vec::new(),
    }))
}
