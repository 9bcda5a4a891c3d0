//! Roles, bots and their join tokens, as `tctl create` makes them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{Right, Teleport, Trust};

/// What a role allows in Kubernetes.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub labels: BTreeMap<String, Vec<String>>,
    pub groups: Vec<String>,
}

/// A token of the join method `kubernetes`, type `static_jwks`.
#[derive(Clone, Debug)]
pub struct BotToken {
    pub bot: String,
    pub trust: Trust,
}

#[derive(Clone, Copy, PartialEq)]
enum Existing {
    Refuse,
    Replace,
}

// A field that the stand-in does not know is refused, so that none is silently without effect.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resource {
    kind: String,
    version: String,
    metadata: Named,
    spec: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Allow {
    rules: Vec<Rule>,
    kubernetes_labels: BTreeMap<String, Vec<String>>,
    kubernetes_groups: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    resources: Vec<String>,
    verbs: Vec<String>,
}

impl Access {
    /// A cluster with no labels matches only the wildcard.
    pub(super) fn covers(&self, cluster: &BTreeMap<String, String>) -> bool {
        let matches = |(key, values): (&String, &Vec<String>)| {
            let allows = |value: &str| {
                values
                    .iter()
                    .any(|allowed| allowed == "*" || allowed == value)
            };
            (key == "*" && allows("*")) || cluster.get(key).is_some_and(|value| allows(value))
        };
        !self.labels.is_empty() && self.labels.iter().all(matches)
    }
}

impl Teleport {
    /// `tctl create`: takes the resources of a YAML stream in order, and stops at the first role
    /// or bot that exists. It replaces a token without asking.
    pub fn create(&self, yaml: &str) -> Result<()> {
        self.create_each(yaml, Existing::Refuse)
    }

    /// `tctl create -f`: replaces whatever exists.
    pub fn force_create(&self, yaml: &str) -> Result<()> {
        self.create_each(yaml, Existing::Replace)
    }

    fn create_each(&self, yaml: &str, existing: Existing) -> Result<()> {
        for Resource {
            kind,
            version,
            metadata: Named { name },
            spec,
        } in serde_saphyr::from_multiple(yaml)?
        {
            let mut is_taken = false;
            self.configure(|settings| {
                is_taken = match &*kind {
                    "role" => settings.roles.contains_key(&name),
                    "bot" => settings.bots.contains_key(&name),
                    _ => false,
                };
            })?;
            ensure!(
                !is_taken || existing == Existing::Replace,
                "{kind} {name:?} already exists"
            );
            match (&*kind, &*version) {
                ("role", "v7") => {
                    let allow = Allow::deserialize(&spec["allow"])?;
                    let rights = allow.rights()?;
                    let access = Access {
                        labels: allow.kubernetes_labels,
                        groups: allow.kubernetes_groups,
                    };
                    self.configure(|settings| {
                        settings.roles.insert(name.clone(), rights);
                        settings.access.insert(name, access);
                    })?;
                }
                ("bot", "v1") => {
                    let roles = Vec::deserialize(&spec["roles"])?;
                    self.configure(|settings| {
                        settings.bots.insert(name, roles);
                    })?;
                }
                ("token", "v2") => {
                    let token = bot_token(&spec).with_context(|| format!("token {name}"))?;
                    self.configure(|settings| {
                        settings.bot_tokens.insert(name, token);
                    })?;
                }
                _ => bail!("unknown resource {kind} {version}"),
            }
        }
        Ok(())
    }
}

impl Allow {
    fn rights(&self) -> Result<Vec<Right>> {
        let mut rights = Vec::new();
        rights.extend((!self.kubernetes_labels.is_empty()).then_some(Right::SeeClusters));
        rights.extend((!self.kubernetes_groups.is_empty()).then_some(Right::EnterClusters));
        for Rule { resources, verbs } in &self.rules {
            for (resource, verb) in resources
                .iter()
                .flat_map(|resource| verbs.iter().map(move |verb| (resource, verb)))
            {
                rights.push(match (&**resource, &**verb) {
                    ("token", "read") => Right::ReadTokens,
                    ("token", "list") => Right::ListTokens,
                    ("token", "create") => Right::CreateTokens,
                    ("token", "delete") => Right::DeleteTokens,
                    ("lock", "create") => Right::CreateLocks,
                    ("lock", "update") => Right::UpdateLocks,
                    ("lock", "read") => Right::ReadLocks,
                    ("lock", "list") => Right::ListLocks,
                    ("kube_server", "delete") => Right::DeleteAgents,
                    _ => bail!("berth has no use for {verb} on {resource}"),
                });
            }
        }
        Ok(rights)
    }
}

fn bot_token(spec: &Value) -> Result<BotToken> {
    let trust = &spec["kubernetes"];
    ensure!(
        spec["roles"] == serde_json::json!(["Bot"]),
        "a bot's token has the role Bot alone"
    );
    ensure!(
        spec["join_method"] == "kubernetes" && trust["type"] == "static_jwks",
        "the stand-in knows only static_jwks"
    );
    let rules = trust["allow"].as_array().into_iter().flatten();
    let accounts: Vec<String> = rules
        .map(|rule| String::deserialize(&rule["service_account"]))
        .collect::<Result<_, _>>()?;
    ensure!(
        !accounts.is_empty()
            && accounts
                .iter()
                .all(|account| account.matches(':').count() == 1),
        "an allow rule is namespace:name"
    );
    let jwks = String::deserialize(&trust["static_jwks"]["jwks"])?;
    ensure!(!jwks.is_empty(), "the JWKS is empty");
    Ok(BotToken {
        bot: String::deserialize(&spec["bot_name"])?,
        trust: Trust { accounts, jwks },
    })
}
