//! Helm values: those we write for the agent and for tbot, and those we read.

use semver::Version;
use serde_json::{Value, json};

use crate::{
    credential::token::{Roles, Token},
    input::yaml::{self, YamlError},
};

const NESTED_KEY: &str = "teleport-kube-agent";
const FIRST_NESTED_CHART: Version = Version::new(0, 11, 0);
/// The Teleport that nested charts ship with. An override below it would be a downgrade.
const NESTED_CHART_TELEPORT: Version = Version::new(18, 7, 6);
const MAX_VERSION_LENGTH: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum UserValuesError {
    #[error(transparent)]
    Yaml(#[from] YamlError),
    #[error("the top level is not a mapping")]
    NotAMapping,
    #[error("`apps` is not a list")]
    AppsNotAList,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChartLayout {
    Nested,
    /// For a chart that is older, or of unknown version.
    NestedAndFlat,
}

pub struct AgentValues<'a> {
    pub roles: Roles,
    pub proxy_addr: &'a str,
    pub teleport_name: &'a str,
    pub teleport_version: Option<&'a str>,
    pub token: Option<&'a Token>,
}

impl ChartLayout {
    pub fn of(chart_version: Option<&str>) -> Self {
        if chart_version.is_some_and(|version| is_at_least(version, &FIRST_NESTED_CHART)) {
            Self::Nested
        } else {
            Self::NestedAndFlat
        }
    }

    fn render(self, flat: Value, nested: Value) -> String {
        let mut values = if self == Self::Nested {
            json!({})
        } else {
            flat
        };
        values[NESTED_KEY] = nested;
        yaml::render(&values)
    }
}

pub fn agent_config(values: &AgentValues, layout: ChartLayout) -> String {
    let block = |version: Option<&str>| {
        let mut block = json!({
            "roles": values.roles.csv(),
            "proxyAddr": values.proxy_addr,
            "kubeClusterName": values.teleport_name,
        });
        if let Some(version) = version {
            block["teleportVersionOverride"] = version.into();
        }
        if let Some(token) = values.token {
            block["authToken"] = token.expose().into();
        }
        block
    };
    let nested_version = values
        .teleport_version
        .filter(|version| is_at_least(version, &NESTED_CHART_TELEPORT));
    layout.render(block(values.teleport_version), block(nested_version))
}

pub fn agent_token(token: &Token, layout: ChartLayout) -> String {
    let block = json!({ "authToken": token.expose() });
    layout.render(block.clone(), block)
}

pub fn tbot_config(teleport_name: &str, output: &str) -> String {
    yaml::render(&json!({ "outputs": { teleport_name: output } }))
}

/// The agent's token in values of either layout.
pub fn token_in(values: &str) -> Option<Token> {
    let values: Value = values
        .contains("authToken")
        .then(|| yaml::parse(values.as_bytes()).ok())??;
    let token = values[NESTED_KEY]["authToken"]
        .as_str()
        .or(values["authToken"].as_str())?;
    Token::try_from(token.to_owned()).ok()
}

pub fn agent_roles(user_values: &[u8]) -> Result<Roles, UserValuesError> {
    let values: Value = yaml::parse(user_values)?;
    if !values.is_object() && !values.is_null() {
        return Err(UserValuesError::NotAMapping);
    }
    match &values["apps"] {
        Value::Array(apps) if !apps.is_empty() => Ok(Roles::KubeAndApp),
        Value::Array(_) | Value::Null => Ok(Roles::Kube),
        _ => Err(UserValuesError::AppsNotAList),
    }
}

/// False for what is no semantic version, such as a range.
fn is_at_least(text: &str, floor: &Version) -> bool {
    let text = text.trim();
    text.len() <= MAX_VERSION_LENGTH
        && Version::parse(text.strip_prefix(['v', 'V']).unwrap_or(text))
            .is_ok_and(|version| version.cmp_precedence(floor).is_ge())
}
