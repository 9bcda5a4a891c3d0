//! The Teleport system roles that a join token grants.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

const NODE: &str = "node";

#[derive(Debug, thiserror::Error)]
#[error("expected kube, and any of app, db, discovery and jamf, separated by commas")]
pub struct InvalidRoles;

/// A role that the agent's chart can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentRole {
    Kube,
    App,
    Db,
    Discovery,
    Jamf,
}

/// A set that always has `kube`, since without it the agent serves no cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AgentRoles(u8);

/// Written as in a token's `roles` label and in the agent's values: `node`, or `kube,app`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Roles {
    Node,
    Agent(AgentRoles),
}

impl AgentRole {
    const ALL: [Self; 5] = [Self::Kube, Self::App, Self::Db, Self::Discovery, Self::Jamf];

    /// Its name in the chart's values.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kube => "kube",
            Self::App => "app",
            Self::Db => "db",
            Self::Discovery => "discovery",
            Self::Jamf => "jamf",
        }
    }

    /// Its name in Teleport's API.
    fn system_name(self) -> &'static str {
        match self {
            Self::Kube => "Kube",
            Self::App => "App",
            Self::Db => "Db",
            Self::Discovery => "Discovery",
            Self::Jamf => "MDM",
        }
    }

    pub fn parse(word: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|role| role.name().eq_ignore_ascii_case(word.trim()))
    }
}

impl AgentRoles {
    pub const KUBE: Self = Self(1 << AgentRole::Kube as u8);

    pub const fn with(self, role: AgentRole) -> Self {
        Self(self.0 | 1 << role as u8)
    }

    pub fn contains(self, role: AgentRole) -> bool {
        self.with(role) == self
    }

    pub fn iter(self) -> impl Iterator<Item = AgentRole> {
        AgentRole::ALL
            .into_iter()
            .filter(move |role| self.contains(*role))
    }

    /// `None` unless every role is known and `kube` is among them.
    fn of(roles: impl Iterator<Item = Option<AgentRole>>) -> Option<Self> {
        let roles: Vec<_> = roles.collect::<Option<_>>()?;
        if !roles.contains(&AgentRole::Kube) {
            return None;
        }
        Some(roles.into_iter().fold(Self::KUBE, Self::with))
    }
}

impl Roles {
    pub fn system_names(self) -> Vec<String> {
        match self {
            Self::Node => vec!["Node".into()],
            Self::Agent(roles) => roles.iter().map(|role| role.system_name().into()).collect(),
        }
    }

    /// `None` for a set of roles that we would never ask for.
    pub fn from_system_names(names: &[String]) -> Option<Self> {
        let find = |name: &String| {
            AgentRole::ALL
                .into_iter()
                .find(|role| role.system_name().eq_ignore_ascii_case(name))
        };
        match names {
            [name] if name.eq_ignore_ascii_case(NODE) => Some(Self::Node),
            _ => AgentRoles::of(names.iter().map(find)).map(Self::Agent),
        }
    }
}

impl FromStr for AgentRoles {
    type Err = InvalidRoles;

    fn from_str(text: &str) -> Result<Self, InvalidRoles> {
        Self::of(text.split(',').map(AgentRole::parse)).ok_or(InvalidRoles)
    }
}

impl fmt::Display for AgentRoles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter().map(AgentRole::name).collect();
        f.write_str(&names.join(","))
    }
}

impl TryFrom<String> for Roles {
    type Error = InvalidRoles;

    fn try_from(text: String) -> Result<Self, InvalidRoles> {
        match text.as_str() {
            NODE => Ok(Self::Node),
            roles => roles.parse().map(Self::Agent),
        }
    }
}

impl From<Roles> for String {
    fn from(roles: Roles) -> Self {
        match roles {
            Roles::Node => NODE.into(),
            Roles::Agent(roles) => roles.to_string(),
        }
    }
}
