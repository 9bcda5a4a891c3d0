//! What `gc` removes, what it keeps and why, and how both are shown. No I/O.

use std::fmt::Display;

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
        let mut lines = Vec::new();
        for (_, registration) in &self.tokens {
            lines.push(Line::of_token(registration));
        }
        for (found, cause) in &self.objects {
            lines.push(Line::of_object(found.object, &found.cluster, *cause));
        }
        for (export, cause) in &self.credentials {
            lines.push(Line::named(
                "Credentials",
                &export.object.at,
                &export.cluster,
                *cause,
            ));
        }
        for (cluster, secret) in &self.tbot_outputs {
            lines.push(Line::of_object(secret, cluster, Cause::ClusterGone));
        }
        for (cluster, cause) in &self.finalizers {
            lines.push(Line::named("Finalizer", FINALIZER, &cluster.key, *cause));
        }
        lines
    }
}

impl Line {
    fn named(kind: &str, name: impl Display, cluster: impl Display, reason: Cause) -> Self {
        Self {
            kind: kind.to_owned(),
            cluster: cluster.to_string(),
            reason,
            name: Some(name.to_string()),
            roles: None,
            expires_at: None,
        }
    }

    fn of_object(object: &Listed, cluster: impl Display, reason: Cause) -> Self {
        Self::named(object.kind.name(), &object.at, cluster, reason)
    }

    fn of_token(registration: &Registration) -> Self {
        Self {
            kind: "Token".into(),
            cluster: registration.cluster.clone().unwrap_or_default(),
            reason: Cause::Unclaimed,
            name: None,
            roles: registration.roles.map(String::from),
            expires_at: registration.expires_at,
        }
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
