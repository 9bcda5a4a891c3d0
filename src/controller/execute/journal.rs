//! One line in the log for each thing that berth does to a credential or an agent.
//!
//! The span of the pass adds the Cluster's UID, and the grant's name where there is one.

use tracing::info;

use crate::{
    api::{Field, Key, Role},
    controller::{
        memory::Outcome,
        pass::{Request, Step},
    },
    plan::{Call, TokenCall},
};

/// A call may achieve some things and still fail, so this goes by what the outcome holds.
pub fn record(cluster: &Key, step: &Step, outcome: &Outcome) {
    match step {
        Step::Call(call) => record_call(cluster, call, outcome),
        Step::Request(request) if outcome.failure.is_none() => record_request(cluster, request),
        Step::Request(_) => {}
    }
}

fn record_call(cluster: &Key, call: &Call, outcome: &Outcome) {
    match call {
        Call::Tokens(calls) => {
            for call in calls {
                if let TokenCall::Create(token, registration) = call
                    && outcome.registrations.iter().any(|(made, _)| made == token)
                {
                    let roles = registration.roles.map(String::from);
                    let expires = registration.expires_at.map(|at| at.to_rfc3339());
                    info!(%cluster, roles, expires, "made a join token");
                }
            }
        }
        Call::Issue(_) => {
            if let Some(issued) = &outcome.issued {
                info!(
                    %cluster,
                    access_level = %issued.level,
                    instance = issued.instance.as_ref().map(|instance| &*instance.0),
                    expires = issued.credential.kubeconfig.not_after().to_rfc3339(),
                    "issued a kubeconfig"
                );
            }
        }
        Call::Revoke(_) => {
            for instance in &outcome.locked {
                info!(%cluster, instance = &*instance.0, "locked a kubeconfig");
            }
            for _token in &outcome.registrations {
                info!(%cluster, "revoked a join token");
            }
        }
        Call::Evict(..) => {
            for (host, state) in &outcome.evicted {
                info!(%cluster, host = &**host, ?state, "evicted the agent of a deleted Cluster");
            }
        }
        Call::Probe(..) | Call::Tbot(_) => {}
    }
}

fn record_request(cluster: &Key, request: &Request) {
    let is_release = |role: &Role| matches!(role, Role::HelmRelease | Role::HelmChartProxy);
    match request {
        Request::Create(role, _, fields) if is_release(role) => {
            let version = fields.text(Field::ChartVersion);
            info!(%cluster, version, "made the agent's release");
        }
        Request::Update(role, _, fields) if is_release(role) => {
            let version = fields.text(Field::ChartVersion);
            info!(%cluster, version, "changed the agent's release");
        }
        Request::Delete(role, _) if is_release(role) => {
            info!(%cluster, "deleted the agent's release");
        }
        Request::Update(_, secret, fields) if request.fills() => {
            let expires = fields.text(Field::ExpiresAt);
            info!(%cluster, secret = %secret.at, expires, "published a kubeconfig");
        }
        Request::Update(_, secret, fields) if secret.fields.holds_key() && !fields.holds_key() => {
            info!(%cluster, secret = %secret.at, "withdrew a kubeconfig");
        }
        Request::Delete(_, secret) if secret.fields.holds_key() => {
            info!(%cluster, secret = %secret.at, "withdrew a kubeconfig");
        }
        _ => {}
    }
}
