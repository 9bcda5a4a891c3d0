//! The names by which a plan asks how its earlier wishes fared.

use crate::api::{GrantId, Role};

/// The steps of one task share their failures, and never run at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Confirm,
    ConfirmGrant,
    /// Separate from `Object`, so that a permanently refused write does not block reads.
    Read(Role),
    UserValues,
    SigningKey,
    Namesakes,
    Object(Role),
    /// The writes for [`Desired::Other`](super::Desired::Other).
    OtherObject(Role),
    Finalizers,
    Labels,
    References,
    Status,
    GrantStatus(GrantId),
    Tokens,
    Revoke,
    Evict,
    Issue(Role),
    Probe(Role),
    Tbot,
}

impl Task {
    /// Whether a credential goes stale while this task fails.
    pub fn bears_on_health(self) -> bool {
        match self {
            Self::Object(Role::Access | Role::AgentDefaults | Role::ViewerManifests) => false,
            // A grant has a status of its own.
            Self::Object(Role::Grant(_)) | Self::Issue(Role::Grant(_)) => false,
            Self::Object(role) => !role.kind().is_installer_kind(),
            Self::Tokens | Self::Issue(_) | Self::Finalizers => true,
            _ => false,
        }
    }
}
