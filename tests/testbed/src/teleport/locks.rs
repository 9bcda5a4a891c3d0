//! Locks, and whom they stop.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use tonic::Status;

use super::{
    Claims, Defect, Shared, Teleport,
    token::is_made_of,
    wire::{
        self,
        types::{LockSpecV2, LockTarget, LockV2, Metadata},
    },
};

#[derive(Clone, Debug)]
pub struct Lock {
    pub target: LockTarget,
    pub message: String,
    pub labels: HashMap<String, String>,
    /// When it loses its force.
    pub expires: Option<DateTime<Utc>>,
    /// When its record is removed.
    pub removed: Option<DateTime<Utc>>,
}

impl Lock {
    fn is_in_force(&self) -> bool {
        [self.expires, self.removed]
            .into_iter()
            .flatten()
            .all(|at| at > Utc::now())
    }

    /// Any one field of the target is enough.
    pub fn matches(&self, claims: &Claims) -> bool {
        let LockTarget {
            user,
            role,
            bot_instance_id,
            join_token,
            ..
        } = &self.target;
        let is = |wanted: &String, held: &String| !wanted.is_empty() && wanted == held;
        is(user, &claims.user)
            || claims.roles.iter().any(|held| is(role, held))
            || is(bot_instance_id, &claims.instance)
            || is(join_token, &claims.join_token)
    }
}

impl Shared {
    pub(super) fn upsert_lock(&self, lock: &LockV2) -> Result<(), Status> {
        let metadata = lock.metadata.clone().unwrap_or_default();
        let spec = lock.spec.clone().unwrap_or_default();
        let mut target = spec.target.unwrap_or_default();
        if !self.setup().settings.locks_instances {
            (target.bot_instance_id, target.join_token) = Default::default();
        }
        if !is_made_of(&metadata.name, "-_.@:+") {
            return Err(Status::invalid_argument("the name is not a valid key"));
        }
        if target == LockTarget::default() {
            return Err(Status::invalid_argument(
                "at least one target field must be set",
            ));
        }
        let lock = Lock {
            target,
            message: spec.message,
            labels: if self.has(Defect::LockLosesLabels) {
                HashMap::new()
            } else {
                metadata.labels
            },
            expires: wire::time(spec.expires),
            removed: wire::time(metadata.expires),
        };
        self.change(|state| state.locks.insert(metadata.name, lock));
        Ok(())
    }

    pub(super) fn lock_on(&self, claims: &Claims) -> Option<Lock> {
        let hits = |lock: &&Lock| match self.setup().settings.defect {
            Some(Defect::IgnoresLocks) => false,
            Some(Defect::LocksEveryone)
                if claims.kubernetes_only && lock.message.contains("--deep") =>
            {
                true
            }
            _ => lock.matches(claims),
        };
        let locks = Vec::from_iter(
            self.state()
                .locks
                .values()
                .filter(|lock| lock.is_in_force())
                .cloned(),
        );
        locks.iter().find(hits).cloned()
    }

    /// In the order of their names.
    pub(super) fn list_locks(&self, in_force_only: bool) -> Vec<LockV2> {
        let to_wire = |(name, lock): (&String, &Lock)| LockV2 {
            kind: "lock".into(),
            version: "v2".into(),
            metadata: Some(Metadata {
                labels: lock.labels.clone(),
                expires: lock.removed.map(wire::timestamp),
                ..wire::metadata(name)
            }),
            spec: Some(LockSpecV2 {
                target: Some(lock.target.clone()),
                message: lock.message.clone(),
                expires: lock.expires.map(wire::timestamp),
            }),
        };
        let state = self.state();
        state
            .locks
            .iter()
            .filter(|(_, lock)| lock.is_in_force() || !in_force_only)
            .map(to_wire)
            .collect()
    }

    /// A client that is locked, or that lacks a trusted device, is not told why it is refused.
    pub(super) fn authorize(&self, claims: &Claims) -> Result<(), Status> {
        if self.lock_on(claims).is_some() || self.setup().settings.requires_trusted_device {
            return Err(Status::permission_denied("access denied"));
        }
        Ok(())
    }
}

impl Teleport {
    /// Every lock that was made, expired or not.
    pub fn locks(&self) -> Vec<Lock> {
        self.shared.state().locks.values().cloned().collect()
    }

    pub fn clear_locks(&self) {
        self.shared.state().locks.clear();
    }

    pub fn is_host_locked(&self, host: &str) -> bool {
        self.locks()
            .iter()
            .any(|lock| lock.is_in_force() && lock.target.server_id == host)
    }

    pub fn is_locked(&self, claims: &Claims) -> bool {
        self.shared.lock_on(claims).is_some()
    }

    /// As an administrator would, with no expiry.
    pub fn lock(&self, target: LockTarget) {
        let name = format!("{target:?}");
        let lock = Lock {
            target,
            message: "by an administrator".into(),
            labels: HashMap::new(),
            expires: None,
            removed: None,
        };
        self.shared.change(|state| state.locks.insert(name, lock));
    }
}
