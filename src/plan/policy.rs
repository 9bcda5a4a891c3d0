//! What becomes of each kind of object in each phase. The manual prints this table.

use super::Phase;
use crate::api::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// It is made, repaired and renewed.
    Maintain,
    /// It is kept up to date while it is needed, but no first one is made.
    Renew,
    /// It is left as it is, except that a credential goes when it expires or is revoked.
    Keep,
    /// Its credential is taken out at once, and the object stays.
    Withdraw,
    Delete,
    /// It is deleted once nothing that it records matters any more.
    Retire,
}

/// One kind of object through all phases.
struct Row {
    paused: Policy,
    refused: Policy,
    out_of_scope: Policy,
    ignored: Policy,
    deleting: Policy,
    deleted: Policy,
    vanished: Policy,
}

const KUBECONFIG: Row = Row {
    paused: Policy::Renew,
    refused: Policy::Keep,
    out_of_scope: Policy::Keep,
    ignored: Policy::Delete,
    deleting: Policy::Withdraw,
    deleted: Policy::Delete,
    vanished: Policy::Delete,
};

/// A grant owns its Secret, so berth never deletes that for the Cluster's sake.
const GRANT: Row = Row {
    paused: Policy::Renew,
    refused: Policy::Keep,
    out_of_scope: Policy::Keep,
    ignored: Policy::Withdraw,
    deleting: Policy::Renew,
    deleted: Policy::Withdraw,
    vanished: Policy::Withdraw,
};

/// An ApplicationSet deletes a cluster's workloads when its Secret vanishes. Exports also go on
/// through a deletion, so that Flux and Argo CD can uninstall what they installed.
const EXPORT: Row = Row {
    deleted: Policy::Delete,
    ..GRANT
};

/// tbot's objects exist only to produce a kubeconfig.
const TBOT_OUTPUT: Row = Row {
    paused: Policy::Keep,
    deleting: Policy::Renew,
    ..KUBECONFIG
};

const STATUS: Row = Row {
    paused: Policy::Keep,
    refused: Policy::Maintain,
    deleting: Policy::Keep,
    ..KUBECONFIG
};

/// Machines, the agent and its installer depend on these, wherever the cluster runs.
const READ_BY_OTHERS: Row = Row {
    paused: Policy::Keep,
    refused: Policy::Keep,
    out_of_scope: Policy::Keep,
    ignored: Policy::Keep,
    deleting: Policy::Keep,
    deleted: Policy::Delete,
    vanished: Policy::Keep,
};

/// A lock is never refused, so the ledger is kept up to date in every phase.
const LEDGER: Row = Row {
    paused: Policy::Renew,
    refused: Policy::Renew,
    out_of_scope: Policy::Renew,
    ignored: Policy::Renew,
    deleting: Policy::Renew,
    deleted: Policy::Retire,
    vanished: Policy::Retire,
};

/// This match has no catch-all arm, so a new kind of object does not compile without its row.
fn row(role: Role) -> Row {
    match role {
        Role::Kubeconfig => KUBECONFIG,
        Role::Grant(_) => GRANT,
        Role::FluxExport | Role::ArgoExport => EXPORT,
        Role::TbotConfig | Role::TbotOutput => TBOT_OUTPUT,
        Role::Access => STATUS,
        Role::Ledger => LEDGER,
        Role::NodeToken
        | Role::AgentConfig
        | Role::AgentToken
        | Role::AgentDefaults
        | Role::HelmRepository
        | Role::HelmRelease
        | Role::JoinManifests
        | Role::ResourceSet
        | Role::HelmChartProxy
        | Role::ViewerManifests
        | Role::ViewerResourceSet => READ_BY_OTHERS,
    }
}

pub fn policy(phase: &Phase, role: Role) -> Policy {
    let row = row(role);
    match phase {
        Phase::Live => Policy::Maintain,
        Phase::Paused => row.paused,
        Phase::Claiming | Phase::Refused(_) => row.refused,
        Phase::OutOfScope | Phase::Unknown => row.out_of_scope,
        Phase::Ignored => row.ignored,
        Phase::Deleting {
            held_by_others: true,
        } => row.deleting,
        // Once berth's finalizer is the last, removing it ends the Cluster.
        Phase::Deleting {
            held_by_others: false,
        }
        | Phase::Deleted => row.deleted,
        Phase::Vanished => row.vanished,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{GrantId, Reason};

    #[test]
    fn the_manual_prints_the_table() {
        let phases = [
            Phase::Live,
            Phase::Paused,
            Phase::Refused(Reason::NameConflict.because("")),
            Phase::OutOfScope,
            Phase::Ignored,
            Phase::Deleting {
                held_by_others: true,
            },
            Phase::Deleted,
            Phase::Vanished,
        ];
        let manual = include_str!("../../docs/lifecycle.md");
        for role in Role::ALL.into_iter().chain([Role::Grant(GrantId::of(""))]) {
            let label = role
                .label()
                .map_or("ClusterAccess".into(), |label| format!("`{label}`"));
            let row = manual
                .lines()
                .find(|line| line.starts_with('|') && line.contains(&label));
            let printed: Vec<_> = row
                .expect(&label)
                .split('|')
                .skip(2)
                .map(str::trim)
                .collect();
            let policies = phases
                .iter()
                .map(|phase| format!("{:?}", policy(phase, role)).to_lowercase());
            assert_eq!(printed[..phases.len()], Vec::from_iter(policies), "{label}");
        }
    }
}
