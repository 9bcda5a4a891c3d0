//! Notices that our edit of someone else's release keeps being reverted, as GitOps does at each
//! sync. Every round of that can be a Helm upgrade, so berth stops.

use super::{Input, Task};
use crate::{
    api::{Condition, ConditionType, Problem, Reason},
    credential::digest,
    model::{Reference, ReferenceEdit, Release},
};

const MAX_ROUNDS: u8 = 2;
/// A sync restores the list in Git. An absent list was more likely removed by hand, so try longer.
const MAX_ROUNDS_WITHOUT_LIST: u8 = 10;

/// How often in a row berth has made one edit.
#[derive(Clone, Debug)]
pub struct RepeatedEdit {
    pub fingerprint: String,
    pub rounds: u8,
}

/// Identifies an edit of an agent's release, together with the list that it starts from.
pub fn fingerprint(edit: &ReferenceEdit) -> String {
    let release = &edit.release;
    let identity = (
        &release.revision.uid,
        &release.references,
        &edit.add,
        &edit.remove,
    );
    digest([format!("{identity:?}")])
}

/// Identifies the addition of an output to tbot. It leaves out tbot's list, since the fleet's other
/// Clusters change that all the time.
pub fn tbot_fingerprint(config: &Reference) -> String {
    config.name.to_string()
}

/// Why `edit` is not to be made again.
pub(super) fn refusal(
    input: &Input,
    task: Task,
    fingerprint: &str,
    edit: &ReferenceEdit,
) -> Option<Problem> {
    let release = &edit.release;
    let has_list = release.references.is_some();
    let limit = if has_list {
        MAX_ROUNDS
    } else {
        MAX_ROUNDS_WITHOUT_LIST
    };
    let has_stopped = match input.results.edits.get(&task) {
        Some(last) => last.fingerprint == fingerprint && last.rounds >= limit,
        // After a restart, go by the status. An absent list means that Git no longer declares it.
        None => has_list && was_reported(input, task),
    };
    if !has_stopped {
        return None;
    }
    let (verb, references) = if edit.add.is_empty() {
        ("Remove from", &edit.remove)
    } else {
        ("Add to", &edit.add)
    };
    Some(Reason::ReferencesReverted.because(format_args!(
        "berth's change to {release} keeps being reverted, as by a GitOps sync, so berth has \
         stopped. {verb} spec.{} in Git:{}",
        release.kind.list(),
        as_yaml_list(release, references)
    )))
}

fn as_yaml_list(release: &Release, references: &[Reference]) -> String {
    references
        .iter()
        .map(|reference| format!("\n- {}", release.entry(reference)))
        .collect()
}

fn was_reported(input: &Input, task: Task) -> bool {
    let kind = match task {
        Task::Tbot => ConditionType::BotReady,
        _ => ConditionType::AgentConfigured,
    };
    input.status().condition(kind).and_then(Condition::problem) == Some(Reason::ReferencesReverted)
}
