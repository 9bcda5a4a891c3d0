//! What people add to the Secret. It decides who may deploy where, so no repair may lose it.

use serde_json::{Map, Value, json};

use crate::{
    api::{ArgoAdditions, Field, Role},
    model::Fields,
    plan::{Input, ledger},
};

/// The keys of `config` that hold berth's certificate, or would replace it.
const CREDENTIALS: [&str; 6] = [
    "tlsClientConfig",
    "username",
    "password",
    "bearerToken",
    "awsAuthConfig",
    "execProviderConfig",
];
/// A project's members can edit its clusters, and a ledger that outgrew its Secret could record no
/// revocation.
const MAX_RECORDED_BYTES: usize = 64 * 1024;

/// What the Secret has or, if it was deleted or emptied, what it last had.
pub(super) fn current(input: &Input) -> ArgoAdditions {
    let stored = input.owned(Role::ArgoExport);
    // Memory comes before the ledger, whose last write may have failed.
    let remembered = input.last_good.objects.get(&Role::ArgoExport);
    let mut revisions = stored.into_iter().chain(remembered);
    if let Some(intact) = revisions.find(|revision| revision.fields.has(Field::ArgoServer)) {
        return read(&intact.fields);
    }
    match (recorded(input), stored) {
        (Some(recorded), _) => recorded.clone(),
        (None, Some(damaged)) => read(&damaged.fields),
        (None, None) => ArgoAdditions::default(),
    }
}

/// What the Cluster's ledger should hold.
pub fn to_record(input: &Input) -> Option<ArgoAdditions> {
    let additions = current(input);
    if additions == ArgoAdditions::default() {
        return None;
    }
    if json!(additions).to_string().len() > MAX_RECORDED_BYTES {
        return recorded(input).cloned();
    }
    Some(additions)
}

fn recorded<'a>(input: &'a Input) -> Option<&'a ArgoAdditions> {
    if let Some(own) = input.known_ledger() {
        return own.argocd.as_deref();
    }
    // A restored Cluster has a new UID, and so its first ledger starts from the one in the backup.
    ledger::predecessors(input)
        .filter(|earlier| !earlier.ledger.is_deleted())
        .find_map(|earlier| earlier.ledger.argocd.as_deref())
}

fn read(fields: &Fields) -> ArgoAdditions {
    let text = |field| fields.text(field).map(str::to_owned);
    let mut config: Map<String, Value> = fields
        .get(Field::ArgoConfig)
        .and_then(|json| serde_json::from_slice(json).ok())
        .unwrap_or_default();
    config.retain(|key, _| !CREDENTIALS.contains(&key.as_str()));
    let labelled = fields.text(Field::LabelledProject);
    ArgoAdditions {
        project: text(Field::ArgoProject).filter(|project| Some(project.as_str()) != labelled),
        shard: text(Field::ArgoShard),
        namespaces: text(Field::ArgoNamespaces),
        cluster_resources: text(Field::ArgoClusterResources),
        config,
    }
}
