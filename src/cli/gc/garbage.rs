//! What `gc` removes, what it keeps and why, and how both are shown. No I/O.

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::{
    api::names::FINALIZER,
    cli::output::{plain, row, table},
    credential::{Registration, Token},
    model::{Cluster, Listed, Recognised},
};

#[derive(Default)]
pub struct Garbage<'a> {
    pub tokens: Vec<(Token, Registration)>,
    pub objects: Vec<(Recognised<'a>, Cause)>,
    /// The exports that stay, and lose their credentials.
    pub credentials: Vec<(Recognised<'a>, Cause)>,
    /// With the name of the Cluster that each was for.
    pub tbot_outputs: Vec<(&'a str, &'a Listed)>,
    /// The Clusters to remove our finalizer from.
    pub finalizers: Vec<(&'a Cluster, Cause)>,
    /// Each completes "keeping ...".
    pub kept: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Cause {
    Unclaimed,
    ClusterGone,
    OldPlace,
    OutOfScope,
    Ignored,
}

/// One item to remove. A token's name is its secret, so tokens are listed without a name.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    kind: String,
    cluster: String,
    reason: Cause,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    roles: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<DateTime<Utc>>,
}

impl Garbage<'_> {
    pub fn lines(&self) -> Vec<Line> {
        let named = |kind: String, name: String, cluster: String, reason| Line {
            kind,
            cluster,
            reason,
            name: Some(name),
            roles: None,
            expires_at: None,
        };
        let object = |it: &Listed, cluster, reason| {
            named(format!("{:?}", it.kind), it.at.to_string(), cluster, reason)
        };
        let tokens = self.tokens.iter().map(|(_, registration)| Line {
            kind: "Token".into(),
            cluster: registration.cluster.clone().unwrap_or_default(),
            reason: Cause::Unclaimed,
            name: None,
            roles: registration.roles.map(String::from),
            expires_at: registration.expires_at,
        });
        let objects = self
            .objects
            .iter()
            .map(|(it, cause)| object(it.object, it.cluster.to_string(), *cause));
        let credentials = self.credentials.iter().map(|(export, cause)| {
            named(
                "Credentials".into(),
                export.object.at.to_string(),
                export.cluster.to_string(),
                *cause,
            )
        });
        let outputs = (self.tbot_outputs.iter())
            .map(|&(cluster, secret)| object(secret, cluster.into(), Cause::ClusterGone));
        let finalizers = self.finalizers.iter().map(|&(cluster, cause)| {
            named(
                "Finalizer".into(),
                FINALIZER.into(),
                cluster.key.to_string(),
                cause,
            )
        });
        (tokens
            .chain(objects)
            .chain(credentials)
            .chain(outputs)
            .chain(finalizers))
        .collect()
    }
}

pub fn render(lines: &[Line]) -> String {
    let rows = lines.iter().map(|line| {
        let token = || {
            let expiry = line
                .expires_at
                .map_or("never".into(), |at| at.format("%F %TZ").to_string());
            format!(
                "roles {}, expires {expiry}",
                line.roles.as_deref().unwrap_or("unknown")
            )
        };
        row([
            &line.kind,
            &plain(&line.cluster),
            &line.name.clone().unwrap_or_else(token),
            &format!("{:?}", line.reason),
        ])
    });
    let header = (!lines.is_empty()).then(|| row([&"KIND", &"CLUSTER", &"ORPHAN", &"REASON"]));
    table(header.into_iter().chain(rows))
}
