//! CAAPH cannot read values from a Secret, so a ClusterResourceSet delivers a secret token.
//!
//! Cluster API knows its connections by the Cluster's name alone. If it misses the moment between a
//! Cluster and its successor, it goes on talking to the old cluster, and reports success. CAAPH
//! connects afresh each time. So Helm first gives the agent's Role a name that no other cluster
//! has. That Role is the *marker*, and the token is sent only once the set has found it.

use serde_json::{Value, json};

use super::{release::CHART, resource_set};
use crate::{
    api::{Field, Role, names},
    credential::Token,
    model::{Cluster, ReleaseState, values},
    plan::{
        Input, Part, Progress,
        agent::{config::TOKEN_SECRET, release_status},
        want,
    },
};

const TOKEN_KEY: &str = "auth-token";

pub fn plan(input: &Input, cluster: &Cluster, token: &Token) -> Part {
    let set = input.owned(Role::ResourceSet);
    // Cluster API reports success for a set whose Secret is missing, so such a set proves nothing.
    if set.is_some() && input.owned(Role::JoinManifests).is_none() {
        return want::absent(input, Role::ResourceSet).and(Progress::Pending);
    }
    let is_applied = set.and_then(|set| set.release_state()) == Some(&ReleaseState::Deployed);
    let manifest = if is_applied || is_token_stored(input) {
        token_secret(input, token)
    } else {
        search_for_marker(input, cluster)
    };
    let stored = resource_set::store(input, Role::JoinManifests, &manifest);

    // Cluster API would strip a Namespace in the manifest of all its labels. So Helm makes the
    // namespace, and the set waits for that, since it would back off if it failed.
    if set.is_none() && input.seen.caaph_release.as_deref() != Some(&ReleaseState::Deployed) {
        return stored;
    }
    let roles = [Role::JoinManifests, Role::ResourceSet];
    stored.and(resource_set::send(input, roles, names::CAAPH_LABEL))
}

/// The values that have Helm make the marker, while it is needed. They leave the pod alone.
pub fn marker_values(input: &Input, cluster: &Cluster) -> Option<Value> {
    if is_token_stored(input) {
        return None;
    }
    // A binding cannot change its Role, so it is replaced too.
    let name = marker(cluster);
    let renamed = json!({"roleName": name, "roleBindingName": name});
    Some(values::in_both_layouts(renamed))
}

pub fn remove(input: &Input) -> Part {
    want::absent(input, Role::ResourceSet).then(|| want::absent(input, Role::JoinManifests))
}

/// What Cluster API says of the set. It does not say why it failed, so the likely cause is added.
pub fn status(input: &Input) -> Part {
    let Some(set) = input.owned(Role::ResourceSet) else {
        return Part::done();
    };
    match set.release_state() {
        None => Part::done(),
        Some(ReleaseState::Waiting { cause, since })
            if cause.starts_with("NotApplied") && !is_token_stored(input) =>
        {
            let cause = format!(
                "{cause}. Cluster API does not find what Helm has installed, so berth holds the \
                 join token back. It may still be connected to an earlier cluster of this name. \
                 Restart Cluster API's controller."
            );
            let explained = ReleaseState::Waiting {
                cause: cause.into(),
                since: *since,
            };
            release_status::of_own(input, set, &explained)
        }
        Some(state) => release_status::of_own(input, set, state),
    }
}

fn is_token_stored(input: &Input) -> bool {
    let stored = input.text(Role::JoinManifests, Field::Manifests);
    stored.is_some_and(|manifests| manifests.contains(TOKEN_KEY))
}

fn marker(cluster: &Cluster) -> String {
    format!("{CHART}-{}", cluster.revision.uid)
}

/// The API server refuses to create an object that has a `resourceVersion`, and Cluster API puts
/// the right one in when it changes an object. So this applies only where the Role exists. It has
/// the chart's own rule, so that a running agent can still store its identity.
fn search_for_marker(input: &Input, cluster: &Cluster) -> Value {
    let namespace = &input.settings.agent.namespace;
    let verbs = ["create", "get", "update", "patch"];
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "Role",
        "metadata": {"namespace": namespace, "name": marker(cluster), "resourceVersion": "1"},
        "rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": verbs}],
    })
}

fn token_secret(input: &Input, token: &Token) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": input.settings.agent.namespace, "name": TOKEN_SECRET},
        "stringData": {TOKEN_KEY: token.expose()},
    })
}
