//! Work that may be slow. It goes on outside the pass, and wakes the Cluster when it ends.

use std::{sync::Arc, time::Duration};

use super::Task;
use crate::{
    api::{Eviction, Level, Role},
    credential::{BotInstance, KubeEndpoint, Kubeconfig, Registration, Token},
    model::{Reference, ReferenceEdit, Release, Time},
    plan::{Credential, Issued, Origin},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Tokens(Vec<TokenCall>),
    Issue(CertificateRequest),
    Probe(Role, Kubeconfig),
    /// Separate from `Tokens`, so that no other failure holds a revocation back.
    Revoke(Revocations),
    /// Removes agents from under this name in Teleport.
    Evict(String, Vec<Eviction>),
    /// A change to the tbot that the whole fleet shares, batched with other Clusters' changes.
    Tbot(TbotChange),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CertificateRequest {
    /// The Secret that the kubeconfig is for.
    pub role: Role,
    pub cluster: String,
    pub endpoint: Arc<KubeEndpoint>,
    pub issued_for: Arc<str>,
    pub renewal: Option<String>,
    pub level: Level,
    pub ttl: Duration,
    pub urgency: Urgency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// The Secret has no kubeconfig, so someone may be waiting.
    Awaited,
    Renewal,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revocations {
    /// The bot instances to lock, each with the end of its lock.
    pub instances: Vec<(BotInstance, Time)>,
    pub tokens: Vec<Token>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TokenCall {
    Create(Token, Registration),
    LookUp(Token),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TbotChange {
    Refer(Reference),
    Unrefer(Reference),
    /// Restarts tbot once plans have asked for that for `first_after`. If they go on asking, it is
    /// restarted twice more, after growing multiples of `then_after`.
    Restart {
        first_after: Duration,
        then_after: Duration,
    },
}

impl Call {
    /// Whether it only asks Teleport about tokens, as a standby or a dry run may.
    pub fn only_looks_up(&self) -> bool {
        let is_look_up = |call: &TokenCall| matches!(call, TokenCall::LookUp(_));
        matches!(self, Self::Tokens(calls) if calls.iter().all(is_look_up))
    }

    pub fn task(&self) -> Task {
        match self {
            Self::Tokens(_) => Task::Tokens,
            Self::Issue(request) => Task::Issue(request.role),
            Self::Probe(role, _) => Task::Probe(*role),
            Self::Revoke(_) => Task::Revoke,
            Self::Evict(..) => Task::Evict,
            Self::Tbot(_) => Task::Tbot,
        }
    }
}

impl CertificateRequest {
    pub fn answered(
        &self,
        kubeconfig: Kubeconfig,
        instance: Option<BotInstance>,
        at: Time,
    ) -> Issued {
        let credential = Credential {
            kubeconfig,
            origin: Origin::Issued {
                at,
                issued_for: self.issued_for.clone(),
            },
            renewal: self.renewal.clone(),
        };
        Issued {
            credential,
            level: self.level.clone(),
            instance,
        }
    }
}

impl TbotChange {
    /// The edits for a batch. References are added to the first release, and removed from all.
    pub fn edits(changes: &[Self], releases: &[Arc<Release>]) -> Vec<ReferenceEdit> {
        let mut edits = Vec::new();
        for (index, release) in releases.iter().enumerate() {
            let mut edit = ReferenceEdit::of(release);
            for change in changes {
                match change {
                    Self::Refer(config)
                        if index == 0
                            && !release.refers_to(config)
                            && !edit.add.contains(config) =>
                    {
                        edit.add.push(config.clone());
                    }
                    Self::Unrefer(config) if release.refers_to(config) => {
                        edit.remove.push(config.clone());
                    }
                    _ => {}
                }
            }
            if !edit.is_empty() {
                edits.push(edit);
            }
        }
        edits
    }
}
