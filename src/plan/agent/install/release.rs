//! What a release of ours is made from, whichever installer gets it.

use serde_json::{Value, json};

use crate::{
    api::{Field, Reason, Role},
    credential::Token,
    input::helm,
    model::{Cluster, Fields, UserValues, values},
    plan::{Edition, Input, Link, Part, Progress, agent::release_status, want},
};

/// The chart's name, and the Helm release's in the workload cluster.
pub const CHART: &str = "teleport-kube-agent";

pub struct ReleaseInputs<'a> {
    /// `None` for an agent that joins by its ServiceAccount.
    pub secret_token: Option<&'a Token>,
    /// The values that identify the cluster, which win over all others.
    pub identity: Value,
    /// The objects that hold those values and the token.
    pub sources: &'a [Role],
    /// `None` while they cannot be used. The release then keeps the values that it has.
    pub user_values: Option<&'a UserValues>,
}

/// The chart's version and edition. They are stored on the release, so that neither an outage of
/// Teleport nor a lost ledger changes them.
pub struct Chart {
    pub version: String,
    edition: Option<Edition>,
}

impl Chart {
    /// Fails while Teleport's version is unknown and no earlier release records one.
    pub fn choose(input: &Input, cluster: &Cluster, role: Role) -> Result<Self, Progress> {
        let deleted = input
            .last_good
            .objects
            .get(&role)
            .filter(|release| release.belongs_to(cluster));
        // `clusterctl move` leaves a HelmRelease behind, and takes this ConfigMap along.
        let moved = input.owned(Role::AgentDefaults);
        let release = input.owned(role).or(deleted).or(moved);
        let recorded = |field| release.and_then(|release| release.fields.text(field));

        let teleport = &input.seen.teleport;
        let server = teleport.server.as_deref();
        // The rollout chooses the version, and the ledger records it.
        let in_ledger = crate::plan::rollout::recorded(input);
        let version = in_ledger
            .map(|agent| &*agent.setup.chart_version)
            .or(recorded(Field::ChartVersion));
        let edition = server
            .and_then(|server| server.edition)
            .or(recorded(Field::Edition).map(Edition::parse));
        match (version, &teleport.link) {
            (_, Link::Connecting) if release.is_none() && server.is_none() => {
                Err(Progress::Pending)
            }
            (Some(version), _) => Ok(Self {
                version: version.to_owned(),
                edition,
            }),
            (None, Link::Down(problem)) => Err(problem.clone().into()),
            (None, Link::Connecting) => Err(Progress::Pending),
            (None, Link::Up(_)) if server.is_some_and(|server| !server.version.is_empty()) => {
                Err(Progress::Pending)
            }
            (None, Link::Up(_)) => Err(Reason::TeleportError
                .because("Teleport does not tell its version. Set --agent-chart-version.")
                .into()),
        }
    }

    /// Adds the annotations that [`Chart::choose`] reads.
    pub fn recorded_in(&self, fields: Fields) -> Fields {
        fields
            .with(Field::ChartVersion, &self.version)
            .with_optional(Field::Edition, self.edition.map(Edition::label))
    }

    /// The values with the lowest precedence.
    pub fn defaults(&self, input: &Input) -> Value {
        let mut defaults = match self.edition {
            Some(Edition::Enterprise) => values::in_both_layouts(json!({"enterprise": true})),
            Some(Edition::Community) | None => json!({}),
        };
        helm::merge(&mut defaults, input.settings.agent.fleet_values.clone());
        defaults
    }
}

/// The object's spec includes `wanted`, in which a null stands for a key that must be absent. What
/// the API server or a person adds to it stays, such as `suspend` or a registry's credentials.
pub fn with_spec(input: &Input, role: Role, fields: Fields, wanted: Value) -> Part {
    // An object that is being deleted is made anew once it has gone.
    if input.owned(role).is_some_and(|stored| stored.terminating) {
        return Part::pending();
    }
    let mut spec = stored_spec(input, role);
    overlay(&mut spec, wanted);
    want::present(input, role, fields.with(Field::Spec, spec.to_string()))
}

/// A null is kept only where there is a key for the merge patch to remove.
fn overlay(stored: &mut Value, wanted: Value) {
    let Value::Object(entries) = wanted else {
        *stored = wanted;
        return;
    };
    if !stored.is_object() {
        *stored = json!({});
    }
    for (key, value) in entries {
        if !value.is_null() || stored.get(&key).is_some() {
            overlay(&mut stored[key], value);
        }
    }
}

pub fn stored_spec(input: &Input, role: Role) -> Value {
    serde_json::from_str(input.text(role, Field::Spec).unwrap_or_default()).unwrap_or_default()
}

/// The first failure that the installer reports on our objects of these roles.
pub fn relay(input: &Input, roles: &[Role]) -> Part {
    Part::all(roles.iter().filter_map(|&role| {
        let object = input.owned(role)?;
        Some(release_status::of_own(
            input,
            object,
            object.release_state()?,
        ))
    }))
}
