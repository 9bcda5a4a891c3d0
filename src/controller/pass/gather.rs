//! What must be read from the API server before a plan, because the caches lack it.

use super::{Request, Step};
use crate::{
    api::Role,
    controller::{memory::Memory, shard},
    plan::{self, Input, Ownership, Phase, ledger, teardown},
};

pub fn reads(input: &Input, memory: &Memory) -> Vec<Step> {
    let mut reads = shard::reads(input);
    if reads.contains(&Request::Confirm) {
        // What else is needed depends on the answer.
        return vec![Request::Confirm.into()];
    }

    let mut roles = roles_to_read(input);
    roles.retain(|role| input.is_unread(*role));
    // tbot makes a deleted output again, without our label, until it has been restarted.
    if memory.retries.may_tbot_write(input.now)
        && matches!(input.ownership(Role::TbotOutput), Ownership::Absent)
    {
        roles.push(Role::TbotOutput);
    }
    for role in roles {
        let read = Request::Read(role, input.place(role));
        if !reads.contains(&read) {
            reads.push(read);
        }
    }

    let mut missing_grants = ledger::missing_grants(input);
    missing_grants.retain(|(_, uid)| !input.gathered.missing_grants.has(uid));
    reads.extend(
        missing_grants
            .pop()
            .map(|(at, uid)| Request::ConfirmGrant(at, uid)),
    );
    reads.extend(tenants_inputs(input));
    reads.into_iter().map(Step::from).collect()
}

/// The objects that may exist although no watch of ours shows them.
fn roles_to_read(input: &Input) -> Vec<Role> {
    let mut roles = teardown::roles_to_read(input);
    if let (Phase::Live, Some(cluster)) = (&input.phase, input.cluster()) {
        roles.extend(input.inherited);
        roles.extend(plan::installer_roles_to_read(input, cluster));
    }
    roles
}

/// The watches give only the versions of these, since one is large and the other holds a private key.
fn tenants_inputs(input: &Input) -> Vec<Request> {
    let (Phase::Live, Some(cluster)) = (&input.phase, input.cluster()) else {
        return Vec::new();
    };
    let gathered = input.gathered;
    let mut reads = Vec::new();
    if let Ok(Some(version)) = input.seen.user_values
        && gathered
            .user_values
            .as_ref()
            .is_none_or(|read| read.version != version)
    {
        reads.push(Request::ReadUserValues);
    }
    if let Ok(Some(version)) = input.seen.signing_key
        && gathered
            .signing_key
            .as_ref()
            .is_none_or(|read| read.version != version)
        && plan::needs_signing_key(input, cluster)
    {
        reads.push(Request::ReadSigningKey);
    }
    reads
}
