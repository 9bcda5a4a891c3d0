//! Locks, and whom they stop.

use chrono::{DateTime, Utc};
use tonic::Status;

use super::{
    Claims, Shared, Teleport,
    token::is_made_of,
    wire::{
        self,
        types::{LockTarget, LockV2},
    },
};

#[derive(Clone, Debug)]
pub struct Lock {
    pub target: LockTarget,
    pub message: String,
    /// When it loses its force.
    pub expires: Option<DateTime<Utc>>,
    /// When its record is removed.
    pub removed: Option<DateTime<Utc>>,
}

impl Lock {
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
            || claims.roles.iter().any(|it| is(role, it))
            || is(bot_instance_id, &claims.instance)
            || is(join_token, &claims.join_token)
    }
}

impl Shared {
    pub(super) fn upsert_lock(&self, lock: &LockV2) -> Result<(), Status> {
        let (metadata, spec) = (
            lock.metadata.clone().unwrap_or_default(),
            lock.spec.clone().unwrap_or_default(),
        );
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
            expires: wire::time(spec.expires),
            removed: wire::time(metadata.expires),
        };
        self.change(|state| state.locks.insert(metadata.name, lock));
        Ok(())
    }

    pub(super) fn lock_on(&self, claims: &Claims) -> Option<Lock> {
        let lasts = |until: Option<DateTime<Utc>>| until.is_none_or(|at| at > Utc::now());
        let state = self.state();
        let mut in_force =
            (state.locks.values()).filter(|it| lasts(it.expires) && lasts(it.removed));
        in_force.find(|it| it.matches(claims)).cloned()
    }

    /// A locked client is not told why.
    pub(super) fn refuse_if_locked(&self, claims: &Claims) -> Result<(), Status> {
        (self.lock_on(claims)).map_or(Ok(()), |_| Err(Status::permission_denied("access denied")))
    }
}

impl Teleport {
    /// Every lock that was made, expired or not.
    pub fn locks(&self) -> Vec<Lock> {
        self.shared.state().locks.values().cloned().collect()
    }

    pub fn is_locked(&self, claims: &Claims) -> bool {
        self.shared.lock_on(claims).is_some()
    }

    /// As an administrator would, with no expiry.
    pub fn lock(&self, target: LockTarget) {
        let (name, message) = (format!("{target:?}"), "by an administrator".into());
        let lock = Lock {
            target,
            message,
            expires: None,
            removed: None,
        };
        self.shared.change(|state| state.locks.insert(name, lock));
    }
}
