//! The agent's Helm values, which come in two layouts.

use std::collections::BTreeSet;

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

pub fn token_in(values: &str) -> Option<Token> {
    Token::try_from(text_in(values, "authToken")?).ok()
}

/// The name of a token with the join method `kubernetes`.
pub fn token_name_in(values: &str) -> Option<Token> {
    let values = (values.contains("kubernetes")).then(|| helm::parse(values.as_bytes()).ok())??;
    let name = values["joinParams"]["tokenName"].as_str()?;
    Token::try_from(name.to_owned())
        .ok()
        .filter(|it| !it.is_secret())
}

pub fn version_in(values: &str) -> Option<String> {
    text_in(values, VERSION_KEY).filter(|version| !version.is_empty())
}

fn text_in(values: &str, key: &str) -> Option<String> {
    let values = (values.contains(key)).then(|| helm::parse(values.as_bytes()).ok())??;
    (layouts(&values).into_iter()).find_map(|block| Some(block[key].as_str()?.to_owned()))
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
