//! Join tokens, and Teleport's rules for them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use tonic::Status;

use super::wire::{self, types};

pub(super) const KIND: &str = "token";

const ROLES: [&str; 10] = [
    "Auth",
    "Node",
    "Proxy",
    "Kube",
    "App",
    "Db",
    "Discovery",
    "WindowsDesktop",
    "MDM",
    "Bot",
];
const ORIGINS: [&str; 5] = ["defaults", "config-file", "dynamic", "cloud", "kubernetes"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// The name is the secret.
    pub name: String,
    /// As Teleport spells them: `Node`, `Kube`, `App`.
    pub roles: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub expires: Option<DateTime<Utc>>,
    /// Set for the join method `kubernetes`, whose name is no secret.
    pub trust: Option<Trust>,
}

/// Of the type `static_jwks`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trust {
    /// Each as `namespace:name`.
    pub accounts: Vec<String>,
    /// Not parsed until someone joins.
    pub jwks: String,
}

impl Trust {
    fn validate(
        spec: Option<&types::ProvisionTokenSpecV2Kubernetes>,
    ) -> Result<Self, &'static str> {
        let spec = spec.ok_or("the join method kubernetes needs its settings")?;
        let accounts = Vec::from_iter(spec.allow.iter().map(|rule| rule.service_account.clone()));
        if accounts.is_empty()
            || accounts
                .iter()
                .any(|account| account.matches(':').count() != 1)
        {
            return Err("an allow rule of the form namespace:name is needed");
        }
        if spec.trust_type != "static_jwks" {
            return Err("the stand-in knows only static_jwks");
        }
        let jwks = spec
            .static_jwks
            .as_ref()
            .filter(|keys| !keys.jwks.is_empty());
        Ok(Self {
            accounts,
            jwks: jwks.ok_or("static_jwks needs a JWKS")?.jwks.clone(),
        })
    }

    fn to_wire(&self) -> types::ProvisionTokenSpecV2Kubernetes {
        use types::provision_token_spec_v2_kubernetes::{Rule, StaticJwks};
        types::ProvisionTokenSpecV2Kubernetes {
            allow: Vec::from_iter(self.accounts.iter().map(|account| Rule {
                service_account: account.clone(),
            })),
            trust_type: "static_jwks".into(),
            static_jwks: Some(StaticJwks {
                jwks: self.jwks.clone(),
            }),
        }
    }

    pub(super) fn admit(&self, jwt: &str) -> Result<(), Status> {
        let account = super::jwt::verify(jwt, &self.jwks)?;
        if !self.accounts.contains(&account) {
            return Err(Status::permission_denied(
                "kubernetes token did not match any allow rules",
            ));
        }
        Ok(())
    }
}

impl Token {
    /// A token with no labels that never expires.
    pub fn new(name: impl Into<String>, roles: &[&str]) -> Self {
        Self {
            name: name.into(),
            roles: roles.iter().map(|&role| role.into()).collect(),
            labels: BTreeMap::new(),
            expires: None,
            trust: None,
        }
    }

    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub fn expiring(mut self, at: DateTime<Utc>) -> Self {
        self.expires = Some(at);
        self
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn grants(&self, role: &str) -> bool {
        self.roles
            .iter()
            .any(|granted| granted.eq_ignore_ascii_case(role))
    }

    pub(super) fn validate(token: types::ProvisionTokenV2) -> Result<Self, Status> {
        let metadata = token.metadata.unwrap_or_default();
        let spec = token.spec.unwrap_or_default();
        let name = metadata.name;
        let invalid = |why: &str| Status::invalid_argument(format!("token {name:?}: {why}"));

        if !is_made_of(&name, "-_.@:+") {
            return Err(invalid("the name is not a valid key"));
        }
        if !["", "default"].contains(&metadata.namespace.as_str()) {
            return Err(invalid("only the default namespace exists"));
        }
        let trust = match spec.join_method.as_str() {
            "" | "token" => None,
            "kubernetes" => Some(Trust::validate(spec.kubernetes.as_ref()).map_err(invalid)?),
            _ => return Err(invalid("this join method needs allow rules")),
        };
        let mut roles = Vec::<String>::new();
        for given in &spec.roles {
            match ROLES
                .into_iter()
                .find(|role| role.eq_ignore_ascii_case(given))
            {
                Some(role) if !roles.iter().any(|seen| seen == role) => roles.push(role.into()),
                _ => return Err(invalid(&format!("role {given:?} is unknown or repeated"))),
            }
        }
        if roles.is_empty() {
            return Err(invalid("no roles"));
        }
        if roles.iter().any(|role| role == "Bot") == spec.bot_name.is_empty() {
            return Err(invalid("the role Bot and a bot name need each other"));
        }
        for (key, value) in &metadata.labels {
            let bad_origin = key == "teleport.dev/origin" && !ORIGINS.contains(&value.as_str());
            if bad_origin || !is_label_key(key) {
                return Err(invalid(&format!("invalid label {key:?}")));
            }
        }
        let labels = metadata.labels.into_iter().collect();
        Ok(Self {
            name,
            roles,
            labels,
            expires: wire::time(metadata.expires),
            trust,
        })
    }

    pub(super) fn to_wire(&self) -> types::ProvisionTokenV2 {
        types::ProvisionTokenV2 {
            kind: KIND.into(),
            version: "v2".into(),
            metadata: Some(types::Metadata {
                labels: self.labels.clone().into_iter().collect(),
                expires: self.expires.map(wire::timestamp),
                ..wire::metadata(&self.name)
            }),
            spec: Some(types::ProvisionTokenSpecV2 {
                roles: self.roles.clone(),
                join_method: self.trust.as_ref().map_or("token", |_| "kubernetes").into(),
                kubernetes: self.trust.as_ref().map(Trust::to_wire),
                bot_name: String::new(),
            }),
        }
    }
}

/// The system role that a token must grant for one of the agent chart's `roles`.
pub(super) fn system_role(chart_role: &str) -> Option<&'static str> {
    match chart_role {
        "kube" => Some("Kube"),
        "app" => Some("App"),
        "db" => Some("Db"),
        "discovery" => Some("Discovery"),
        "jamf" => Some("MDM"),
        _ => None,
    }
}

pub(super) fn is_label_key(key: &str) -> bool {
    is_made_of(key, "/._:*-")
}

pub(super) fn is_made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deleter {
    /// A call to DeleteToken by this user.
    User(String),
    /// [`Teleport::delete_token`](super::Teleport::delete_token).
    Administrator,
    Expiry,
}

#[derive(Clone, Debug)]
pub struct Deletion {
    pub token: Token,
    pub by: Deleter,
    pub at: DateTime<Utc>,
}
