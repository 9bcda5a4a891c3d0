//! Argo CD gives up its watches when the agent or the credentials are away, and does not notice
//! their return. So the Secret records the interruption, and asks for a new look once access works.

use chrono::SecondsFormat;

use crate::{
    api::{Field, Reason, Role},
    model::{Fields, Time},
    plan::{Input, Progress},
};

pub(super) fn with_request(input: &Input, fields: Fields, reachable: &Progress) -> Fields {
    let Some(stored) = input.owned(Role::ArgoExport) else {
        return fields;
    };
    let last_request = stored.fields.text(Field::ArgoRefresh);
    let requested_at = last_request.and_then(|time| time.parse::<Time>().ok());
    let was_interrupted = stored.fields.has(Field::Interrupted)
        || !stored.fields.holds_key()
        || input.results.agent_left_at > requested_at;
    let is_interrupted = reachable.problem().is_some_and(|problem| {
        !matches!(
            problem.reason,
            Reason::InProgress | Reason::KubeconfigPending
        )
    });
    // New credentials make Argo CD list the whole cluster, and a later request would repeat that.
    let has_new_credentials = fields.get(Field::ArgoConfig) != stored.fields.get(Field::ArgoConfig);
    let is_back = reachable.is_done() || (has_new_credentials && !is_interrupted);
    if was_interrupted && is_back {
        // Argo CD ignores a time before its last look, so this one is not rounded down.
        let now = input.now.to_rfc3339_opts(SecondsFormat::AutoSi, true);
        return fields.with(Field::ArgoRefresh, now);
    }
    let fields = fields.with_optional(Field::ArgoRefresh, last_request);
    if was_interrupted || is_interrupted {
        fields.with(Field::Interrupted, "true")
    } else {
        fields
    }
}
