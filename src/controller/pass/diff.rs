//! From the desired state to the requests that would bring it about.

use std::sync::Arc;

use super::{Request, Step};
use crate::{
    api::{Field, Role},
    model::{Fields, Stored},
    plan::{Desired, Input, Ownership, Plan},
};

/// At most one step for each task. The later wish wins, and the next round sees to the rest.
pub fn steps(input: &Input, plan: &Plan) -> Vec<Step> {
    let requests = plan
        .desired
        .iter()
        .filter_map(|desired| request(input, desired));
    let calls = plan.calls.iter().cloned().map(Step::Call);
    let mut steps: Vec<Step> = Vec::new();
    for step in requests.map(Step::Request).chain(calls) {
        steps.retain(|earlier| earlier.task() != step.task());
        steps.push(step);
    }
    steps
}

/// `None` if it is so already.
pub fn request(input: &Input, desired: &Desired) -> Option<Request> {
    let cluster = || input.seen.subject.cluster().cloned();
    match desired {
        Desired::Present(role, fields) | Desired::Placeholder(role, fields) => match input
            .ownership(*role)
        {
            Ownership::Absent => Some(Request::Create(*role, input.place(*role), fields.clone())),
            Ownership::Ours(stored) if !stored.holds(fields) => {
                let fields = fields.clone().with_equivalent_yaml(&stored.fields);
                Some(Request::Update(*role, stored.clone(), fields))
            }
            _ => None,
        },
        Desired::Absent(role) => Some(removal(*role, input.owned(*role)?)),
        Desired::InTheWay(role) => look_again(input, *role),
        Desired::Other(role, stored, Some(fields)) => {
            Some(Request::UpdateOther(*role, stored.clone(), fields.clone()))
        }
        Desired::Other(role, stored, None) => Some(Request::DeleteOther(*role, stored.clone())),
        Desired::Finalizers(finalizers) => {
            Some(Request::SetFinalizers(cluster()?, finalizers.clone()))
        }
        Desired::Label(label) => Some(Request::SetLabel(cluster()?, label)),
        Desired::References(edit) => Some(Request::EditReferences(edit.clone())),
        Desired::Status(status) => Some(Request::SetStatus(
            input.owned(Role::Access)?.clone(),
            status.clone(),
        )),
        Desired::GrantStatus(grant, status) => {
            Some(Request::SetGrantStatus(grant.clone(), status.clone()))
        }
    }
}

fn removal(role: Role, stored: &Arc<Stored>) -> Request {
    if !stored.terminating {
        return Request::Delete(role, stored.clone());
    }
    // Someone's finalizer keeps the object, so at least its data is removed.
    let fields = if role.has_state() {
        stored.fields.withdrawn()
    } else {
        stored.fields.clone().without_data()
    };
    Request::Update(role, stored.clone(), fields)
}

/// No watch tells this Cluster when someone else's object goes, so it is read at growing intervals.
fn look_again(input: &Input, role: Role) -> Option<Request> {
    let read = Request::Read(role, input.place(role));
    let Ownership::Namesake(holder) = input.ownership(role) else {
        return Some(read);
    };
    if input.seen.objects.contains_key(&role) {
        return None;
    }
    let stored = input.found(role)?;
    if !input.settings.watches_object(stored) {
        return Some(read);
    }
    // It has lost the labels by which its holder's watch would find it.
    let labelled: Fields = stored
        .fields
        .clone()
        .with_optional(Field::Role, role.label())
        .with(Field::ClusterName, &*holder.name)
        .with(Field::ClusterNamespace, &*holder.namespace);
    Some(Request::Update(role, stored.clone(), labelled))
}
