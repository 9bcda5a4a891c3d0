//! Which version of the chart a Cluster's agent should have.

use super::recorded;
use crate::{
    api::{Field, Problem, Reason, Role, TeleportVersion, names},
    model::{Cluster, values},
    plan::{
        Input, Link,
        agent::{self, presence},
    },
};

pub struct Choice {
    pub version: String,
    pub pace: Pace,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// It concerns this Cluster alone.
    AtOnce,
    InTurn,
}

/// `None` until Teleport has said which version it runs.
pub fn choose(input: &Input, cluster: &Cluster) -> Result<Option<Choice>, Problem> {
    let choice = |version: &str, pace| Choice {
        version: version.to_owned(),
        pace,
    };
    let Some(server) = input.seen.teleport.server.as_deref() else {
        // A first release with an exact version is made during an outage too.
        let is_first = recorded(input).is_none() && input.seen.teleport.link != Link::Connecting;
        return Ok(match &input.flags.agent.chart_version {
            Some(exact) if is_first => Some(choice(exact, Pace::InTurn)),
            _ => None,
        });
    };

    let asked = if let Some(annotated) = &cluster.agent_version {
        let version = annotated_version(annotated)?;
        refuse_newer_major(version, &server.version, names::AGENT_VERSION_ANNOTATION)?;
        choice(version, Pace::AtOnce)
    } else if let Some(exact) = &input.flags.agent.chart_version {
        refuse_newer_major(exact, &server.version, "--agent-chart-version")?;
        choice(exact, Pace::InTurn)
    } else if server.agent_version.is_empty() {
        return Ok(None);
    } else {
        choice(&server.agent_version, Pace::InTurn)
    };
    Ok(Some(without_downgrade(input, cluster, asked)))
}

/// The version that the installer was last given.
pub fn of_release<'a>(input: &'a Input) -> Option<&'a str> {
    let holders = [Role::HelmRelease, Role::HelmChartProxy, Role::AgentDefaults];
    holders
        .into_iter()
        .find_map(|role| input.text(role, Field::ChartVersion))
}

/// Each Helm upgrade sets the image again, so a chart that is older than the running agent would
/// downgrade it with the next token.
fn without_downgrade(input: &Input, cluster: &Cluster, asked: Choice) -> Choice {
    let is_automatic = cluster.agent_version.is_none() && input.flags.agent.chart_version.is_none();
    let has_updater = uses_updater(input);
    // Giant Swarm's chart has versions of its own, which say nothing about Teleport's.
    let target = TeleportVersion::parse(&asked.version).filter(|version| version.major > 1);
    let Some(target) = target else {
        return asked;
    };
    if !is_automatic && !has_updater {
        return asked;
    }

    let release = recorded(input);
    let chart = release.and_then(|release| TeleportVersion::parse(&release.setup.chart_version));
    let running = presence::own_records(input)
        .filter_map(|agent| agent.labels.version)
        .max();
    // An agent that is away cannot report, but it last came back with the chart that it has.
    let is_settled = release.is_some_and(|release| release.changing_since.is_none());
    let has_run = is_settled && input.was_filled(Role::Kubeconfig);
    let last_known = if has_run { chart } else { None };
    let Some(floor) = running.or(last_known) else {
        return asked;
    };
    // The updater follows Teleport's own schedule, which berth must not overtake.
    let follows_updater = has_updater && is_automatic;
    if floor <= target && !follows_updater {
        return asked;
    }
    Choice {
        version: floor.to_string(),
        pace: if chart < Some(floor) {
            Pace::AtOnce
        } else {
            asked.pace
        },
    }
}

fn uses_updater(input: &Input) -> bool {
    let choices = agent::tenants_choices(input).ok();
    let by_tenant = choices.and_then(|choices| choices.uses_updater());
    by_tenant.or(values::uses_updater(&input.settings.agent.fleet_values)) == Some(true)
}

fn annotated_version(text: &str) -> Result<&str, Problem> {
    let version = text.trim().trim_start_matches('v');
    match semver::Version::parse(version) {
        Ok(_) => Ok(version),
        Err(_) => Err(Reason::AnnotationInvalid.because(format_args!(
            "The annotation {} is {text:?}. Set it to one version, such as 18.7.6.",
            names::AGENT_VERSION_ANNOTATION
        ))),
    }
}

fn refuse_newer_major(version: &str, server: &str, source: &str) -> Result<(), Problem> {
    let major = |text| {
        semver::Version::parse(text)
            .ok()
            .map(|version| version.major)
    };
    match major(version).zip(major(server)) {
        Some((agents, teleports)) if agents > teleports => Err(Reason::AgentVersionRefused
            .because(format_args!(
                "{source} is {version}, but Teleport {teleports} refuses an agent of a newer major \
                 version. The agent's release stays as it is until that is corrected."
            ))),
        _ => Ok(()),
    }
}
