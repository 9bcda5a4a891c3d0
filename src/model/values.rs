//! The agent's Helm values, which come in two layouts.

use std::collections::BTreeSet;

use semver::Version;
use serde_json::{Map, Value, json};

use crate::{
    credential::Token,
    input::{helm, yaml},
};

/// Giant Swarm's chart, from 0.11.0, wraps Teleport's as a subchart and reads its values here.
const NESTED_KEY: &str = "teleport-kube-agent";

pub const VERSION_KEY: &str = "teleportVersionOverride";

/// The lists that add to the agent's pod. Helm replaces a list, where it merges a mapping.
pub const POD_LISTS: [&str; 3] = ["extraEnv", "extraVolumes", "extraVolumeMounts"];

/// The name of the volume in which the chart mounts the ServiceAccount's token.
const JOIN_VOLUME: &str = "join-sa-token";
const JOIN_MOUNT_PATH: &str = "/var/run/secrets/tokens";
pub const TOKEN_PATH_VARIABLE: &str = "KUBERNETES_TOKEN_PATH";

/// Where a chart reads its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Top,
    Nested,
}

impl Layout {
    pub const ALL: [Self; 2] = [Self::Nested, Self::Top];

    /// Only Giant Swarm's chart has the major version 0.
    pub fn of_chart(version: &Version) -> Self {
        if version.major == 0 && version.minor >= 11 {
            Self::Nested
        } else {
            Self::Top
        }
    }

    pub fn block(self, values: &Value) -> &Value {
        match self {
            Self::Top => values,
            Self::Nested => &values[NESTED_KEY],
        }
    }

    pub fn holding(self, block: Value) -> Value {
        match self {
            Self::Top => block,
            Self::Nested => nested(block),
        }
    }
}

/// Whether an entry of one of [`POD_LISTS`] mounts the ServiceAccount's token by hand, as people did
/// before the chart could. The API server refuses a pod that has it twice.
pub fn mounts_join_token(entry: &Value) -> bool {
    entry["name"] == JOIN_VOLUME
        || entry["name"] == TOKEN_PATH_VARIABLE
        || entry["mountPath"] == JOIN_MOUNT_PATH
}

/// The first key in the values that keeps berth's join token from the agent's pod.
pub fn key_that_displaces_token(values: &Value) -> Option<&'static str> {
    let is_set = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
    layouts(values).into_iter().find_map(|block| {
        let join = &block["joinParams"];
        if block["joinTokenSecret"]["create"] == false {
            Some("joinTokenSecret.create")
        } else if is_set(&join["tokenSecret"]) {
            Some("joinParams.tokenSecret")
        } else if is_set(&join["tokenName"]) {
            Some("joinParams.tokenName")
        } else if is_set(&join["method"]) && join["method"] != "token" {
            Some("joinParams.method")
        } else {
            None
        }
    })
}

pub fn nested(block: Value) -> Value {
    json!({NESTED_KEY: block})
}

/// Every chart reads one of the two layouts, and ignores the other.
pub fn in_both_layouts(block: Value) -> Value {
    let mut values = block.clone();
    values[NESTED_KEY] = block;
    values
}

pub fn layouts(values: &Value) -> [&Value; 2] {
    [&values[NESTED_KEY], values]
}

/// What each layout that sets `key` has there, with the nested layout first.
pub(super) fn in_either_layout<'a>(
    values: &'a Value,
    key: &str,
) -> impl Iterator<Item = &'a Value> {
    layouts(values)
        .into_iter()
        .filter_map(move |layout| layout.get(key))
}

pub fn token_in(values: &str) -> Option<Token> {
    Token::try_from(text_in(values, "authToken")?).ok()
}

/// The name of a token with the join method `kubernetes`.
pub fn token_name_in(values: &str) -> Option<Token> {
    let values = parse_if_it_mentions(values, "kubernetes")?;
    let name = values["joinParams"]["tokenName"].as_str()?;
    Token::try_from(name.to_owned())
        .ok()
        .filter(|token| !token.is_secret())
}

pub fn version_in(values: &str) -> Option<String> {
    text_in(values, VERSION_KEY).filter(|version| !version.is_empty())
}

fn text_in(values: &str, key: &str) -> Option<String> {
    let values = parse_if_it_mentions(values, key)?;
    let text = in_either_layout(&values, key).find_map(Value::as_str)?;
    Some(text.to_owned())
}

/// Parsing YAML is slow, so it is skipped for values that cannot hold what the caller looks for.
fn parse_if_it_mentions(values: &str, word: &str) -> Option<Value> {
    if !values.contains(word) {
        return None;
    }
    helm::parse(values.as_bytes()).ok()
}

/// The keys that `old` has in some layout and `new` in none.
pub fn dropped_keys(old: &str, new: &str) -> Vec<String> {
    let keys = |text: &str| -> BTreeSet<String> {
        let values = helm::parse(text.as_bytes()).unwrap_or_default();
        let blocks = layouts(&values).into_iter().filter_map(Value::as_object);
        blocks.flat_map(Map::keys).cloned().collect()
    };
    keys(old).difference(&keys(new)).cloned().collect()
}

/// The values that add one output to the shared tbot.
pub fn tbot_config(teleport_name: &str, output: &str) -> String {
    yaml::render(&json!({ "outputs": { teleport_name: output } }))
}

/// Whether the values turn Teleport's own updater on or off, if they do either.
pub fn uses_updater(values: &Value) -> Option<bool> {
    values["updater"]["enabled"].as_bool()
}
