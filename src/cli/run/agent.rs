//! The flags that say how agents are installed, and what they may be given.

use std::{fs, path::PathBuf};

use clap::error::ErrorKind;
use serde_json::json;

use crate::{
    api::{AgentJoin, Installer},
    cli::value::{chart_repo, chart_version, name, namespace},
    credential::AgentRoles,
    input::helm,
    model::RoleRequest,
    plan::ObjectName,
    plan::{AgentSettings, rollout::Limit},
};

const DEFAULT_REPO: &str = "https://charts.releases.teleport.dev";
const AUTO: &str = "auto";
/// Every ledger holds a copy, and must fit in its Secret.
const MAX_VALUES_BYTES: usize = 256 << 10;
pub const AGENTS: &str = "Agents";
const DEFAULT_NAMESPACE: &str = "teleport-agent";

#[derive(clap::Args)]
#[group(id = "agent")]
pub struct Args {
    /// Have Flux, or Cluster API's add-on provider for Helm, install each cluster's agent
    #[arg(help_heading = AGENTS, long, env = "BERTH_INSTALL_AGENT")]
    #[arg(value_name = "INSTALLER", default_value = "none", ignore_case = true)]
    install_agent: Installer,
    /// How agents prove themselves to Teleport. A Cluster's annotation berth.dev/agent-join overrides it
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_JOIN")]
    #[arg(value_name = "METHOD", default_value = "auto", ignore_case = true)]
    agent_join: AgentJoin,

    /// The https:// or oci:// repository of the chart teleport-kube-agent
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_CHART_REPO")]
    #[arg(value_name = "URL", default_value = DEFAULT_REPO, value_parser = chart_repo)]
    agent_chart_repo: String,
    /// The chart's version, or `auto` for the version that Teleport advertises for agents
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_CHART_VERSION")]
    #[arg(value_name = "VERSION", default_value = AUTO, value_parser = version_or_auto)]
    agent_chart_version: String,
    /// The most agents that may be in the middle of a fleet-wide change, as a count or a share
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_ROLLOUT")]
    #[arg(value_name = "LIMIT", default_value = "10%")]
    agent_rollout: Limit,
    /// With Flux, an existing HelmRepository to use, in each Cluster's namespace or in the given one
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_CHART_SOURCE")]
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = object_name)]
    agent_chart_source: Option<ObjectName>,
    /// With CAAPH, the Secret with the credentials for an oci:// repository
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_CHART_SECRET")]
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = object_name)]
    agent_chart_secret: Option<ObjectName>,
    /// Where the agent is installed in the workload cluster
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_NAMESPACE")]
    #[arg(value_name = "NAMESPACE", default_value = DEFAULT_NAMESPACE, value_parser = namespace)]
    agent_namespace: String,
    /// A file of the chart's values for the whole fleet, read once at the start
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_VALUES", value_name = "PATH")]
    agent_values: Option<PathBuf>,
    /// The roles that an agent's token may get: kube, and any of app, db, discovery and jamf
    #[arg(help_heading = AGENTS, long, env = "BERTH_AGENT_ROLES")]
    #[arg(value_name = "ROLES", default_value = "kube")]
    agent_roles: AgentRoles,
}

impl Args {
    pub fn settings(&self) -> Result<AgentSettings, clap::Error> {
        let for_an_installer = [
            ("agent-chart-repo", self.agent_chart_repo != DEFAULT_REPO),
            ("agent-chart-version", self.agent_chart_version != AUTO),
            (
                "agent-namespace",
                self.agent_namespace != DEFAULT_NAMESPACE
                    && self.agent_join != AgentJoin::Kubernetes,
            ),
            ("agent-values", self.agent_values.is_some()),
        ];
        let given = for_an_installer.into_iter().find(|(_, is_set)| *is_set);
        if let (Installer::None, Some((flag, _))) = (self.install_agent, given) {
            return Err(clap::Error::raw(
                ErrorKind::ArgumentConflict,
                format!(
                    "'--{flag}' applies only to releases that berth makes; \
                     add --install-agent=flux or --install-agent=caaph"
                ),
            ));
        }
        if let Some(mistake) = self.misplaced_repository_flag() {
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, mistake));
        }
        Ok(AgentSettings {
            allowed_roles: self.agent_roles,
            join: self.agent_join,
            installer: self.install_agent,
            chart_repo: self.agent_chart_repo.clone(),
            chart_source: self.agent_chart_source.clone(),
            chart_secret: self.agent_chart_secret.clone(),
            chart_version: Some(self.agent_chart_version.clone()).filter(|version| version != AUTO),
            rollout: self.agent_rollout,
            namespace: self.agent_namespace.clone(),
            fleet_values: self.fleet_values()?,
        })
    }

    fn misplaced_repository_flag(&self) -> Option<&'static str> {
        let has_source = self.agent_chart_source.is_some();
        let has_secret = self.agent_chart_secret.is_some();
        if has_source && self.install_agent != Installer::Flux {
            Some("'--agent-chart-source' needs --install-agent=flux")
        } else if has_source && self.agent_chart_repo != DEFAULT_REPO {
            Some("'--agent-chart-source' and '--agent-chart-repo' each name a repository; give one")
        } else if has_secret && self.install_agent != Installer::Caaph {
            Some("'--agent-chart-secret' needs --install-agent=caaph")
        } else if has_secret && !self.agent_chart_repo.starts_with("oci://") {
            Some(
                "'--agent-chart-secret' needs an oci:// repository, since CAAPH logs in to no other",
            )
        } else {
            None
        }
    }

    fn fleet_values(&self) -> Result<serde_json::Value, clap::Error> {
        let Some(path) = &self.agent_values else {
            return Ok(json!({}));
        };
        let invalid = |cause: &dyn std::fmt::Display| {
            let message = format!("cannot use '--agent-values' {}: {cause}", path.display());
            clap::Error::raw(ErrorKind::InvalidValue, message)
        };
        let bytes = fs::read(path).map_err(|error| invalid(&error))?;
        let values = helm::parse(&bytes).map_err(|error| invalid(&error))?;
        if values.to_string().len() > MAX_VALUES_BYTES {
            return Err(invalid(&format_args!(
                "the values may come to {MAX_VALUES_BYTES} bytes at most"
            )));
        }
        match RoleRequest::of(&values).within(self.agent_roles).refusal {
            Some(refusal) => Err(invalid(&refusal.message)),
            None => Ok(values),
        }
    }
}

fn version_or_auto(text: &str) -> Result<String, &'static str> {
    if text.trim().eq_ignore_ascii_case(AUTO) {
        return Ok(AUTO.to_owned());
    }
    chart_version(text)
}

fn object_name(text: &str) -> Result<ObjectName, String> {
    Ok(match text.split_once('/') {
        Some((home, rest)) => ObjectName {
            namespace: Some(namespace(home)?),
            name: name(rest)?,
        },
        None => ObjectName {
            namespace: None,
            name: name(text)?,
        },
    })
}
