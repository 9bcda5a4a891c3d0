//! The smallest parts, from which the features build theirs. Each says what is wanted, and how far
//! it is already so.

use std::sync::Arc;

use super::{Call, Desired, Part, Progress, Task};
use crate::{
    api::{Field, Reason, Role},
    model::{Fields, Stored},
    plan::{Input, Ownership, claim},
};

/// The object of this role holds `fields`, if it is ours to write.
pub fn present(input: &Input, role: Role, fields: Fields) -> Part {
    written(input, role, fields, Desired::Present)
}

pub fn placeholder(input: &Input, role: Role, fields: Fields) -> Part {
    written(input, role, fields, Desired::Placeholder)
}

/// The object holds these Helm values, and Flux notices a change at once.
pub fn values(input: &Input, role: Role, values: String) -> Part {
    present(
        input,
        role,
        input.watched_by_flux(role).with(Field::Values, values),
    )
}

/// The object of this role is deleted, if it is ours.
pub fn absent(input: &Input, role: Role) -> Part {
    match input.owned(role) {
        Some(stored) if !stored.is_as_good_as_deleted() => {
            unmet(input, Task::Object(role), Desired::Absent(role))
        }
        _ => Part::done(),
    }
}

/// See [`Desired::Other`].
pub fn other(input: &Input, role: Role, stored: &Arc<Stored>, fields: Option<Fields>) -> Part {
    let desired = Desired::Other(role, stored.clone(), fields);
    unmet(input, Task::OtherObject(role), desired)
}

/// Waits for someone else's object to give up the name.
pub fn out_of_the_way(input: &Input, role: Role) -> Part {
    let progress = Progress::from(claim::obstacle(input, role));
    Part {
        progress,
        desired: vec![Desired::InTheWay(role)],
        ..Part::default()
    }
}

pub fn finalizers(input: &Input, finalizers: Vec<String>) -> Part {
    match input.cluster() {
        Some(cluster) if cluster.finalizers != finalizers => {
            unmet(input, Task::Finalizers, Desired::Finalizers(finalizers))
        }
        _ => Part::done(),
    }
}

/// Something that is known not to be so yet.
pub fn unmet(input: &Input, task: Task, desired: Desired) -> Part {
    Part {
        desired: vec![desired],
        ..under_way(input, task)
    }
}

pub fn call(input: &Input, call: Call) -> Part {
    let task = call.task();
    Part {
        calls: vec![call],
        ..under_way(input, task)
    }
}

/// Makes no call during an outage. Every Cluster is requeued when Teleport is back.
pub fn call_teleport(input: &Input, wanted: Call) -> Part {
    match input.seen.teleport.outage() {
        Some(outage) => Part::from(outage.clone()).with_unhealthy(Some(outage.clone())),
        None => call(input, wanted),
    }
}

fn written(
    input: &Input,
    role: Role,
    fields: Fields,
    as_desired: fn(Role, Fields) -> Desired,
) -> Part {
    match input.ownership(role) {
        Ownership::Ours(stored) if stored.holds(&fields) => Part {
            desired: vec![as_desired(role, fields)],
            ..Part::done()
        },
        Ownership::Absent | Ownership::Ours(_) => {
            unmet(input, Task::Object(role), as_desired(role, fields))
        }
        Ownership::Namesake(_) | Ownership::Foreign(_) => out_of_the_way(input, role),
        Ownership::Unknown(problem) => problem.clone().into(),
    }
}

fn under_way(input: &Input, task: Task) -> Part {
    let progress = input.progress_of(task);
    let unhealthy = progress
        .problem()
        .filter(|problem| task.bears_on_health() || problem.reason == Reason::ObjectRewritten);
    Part {
        unhealthy: unhealthy.cloned(),
        progress,
        ..Part::default()
    }
}
