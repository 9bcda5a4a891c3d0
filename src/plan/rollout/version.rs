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
    /// A version that concerns this Cluster alone, and so waits for no turn.
    pub at_once: Option<String>,
}

impl Choice {
    fn in_turn(version: impl ToString) -> Self {
        Self {
            version: version.to_string(),
            at_once: None,
        }
    }
}

/// `None` until Teleport has said which version it runs.
pub fn choose(input: &Input, cluster: &Cluster) -> Result<Option<Choice>, Problem> {
    let Some(server) = input.seen.teleport.server.as_deref() else {
        // A first release with an exact version is made during an outage too.
        let is_first = recorded(input).is_none() && input.seen.teleport.link != Link::Connecting;
        return Ok(match &input.flags.agent.chart_version {
            Some(exact) if is_first => Some(Choice::in_turn(exact)),
            _ => None,
        });
    };

    let asked = if let Some(annotated) = &cluster.agent_version {
        let version = annotated_version(annotated)?;
        refuse_newer_major(version, &server.version, names::AGENT_VERSION_ANNOTATION)?;
        Choice {
            at_once: Some(version.to_owned()),
            ..Choice::in_turn(version)
        }
    } else if let Some(exact) = &input.flags.agent.chart_version {
        refuse_newer_major(exact, &server.version, "--agent-chart-version")?;
        Choice::in_turn(exact)
    } else if server.agent_version.is_empty() {
        return Ok(None);
    } else {
        Choice::in_turn(&server.agent_version)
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

    let chart =
        recorded(input).and_then(|release| TeleportVersion::parse(&release.setup.chart_version));
    let running = presence::own_records(input)
        .filter_map(|agent| agent.labels.version)
        .max();
    // With the updater the chart has followed the agent, so it stands in for one that is away.
    let floor = if has_updater {
        running.or(chart)
    } else {
        running
    };
    let Some(floor) = floor else {
        return asked;
    };
    // The updater follows Teleport's own schedule, which berth must not overtake.
    let version = if has_updater && is_automatic {
        floor
    } else {
        target.max(floor)
    };
    let at_once = if asked.at_once.is_some() {
        Some(version)
    } else {
        (chart < Some(floor)).then_some(floor)
    };
    Choice {
        version: version.to_string(),
        at_once: at_once.map(|version| version.to_string()),
    }
}

fn uses_updater(input: &Input) -> bool {
    let choices = input
        .cluster()
        .and_then(|cluster| agent::tenants_choices(input, cluster).ok());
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
