//! Why a stage is not done, and how to wait for it. The names are public: never change one.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    InProgress,
    Paused,
    OutOfScope,
    Deleting,
    NamespaceTerminating,
    NameTooLong,
    NameUnsupported,
    NameConflict,
    NameReserved,
    ObjectConflict,
    ObjectRewritten,
    AdoptionRequired,
    LedgerUnsupported,
    UserValuesInvalid,
    UserValuesMissing,
    AgentTokenDisplaced,
    AgentRoleRefused,
    ClusterFailed,
    ControlPlaneNotInitialized,
    InstallerMissing,
    InstallerSilent,
    AgentReleaseMissing,
    AgentValuesUnused,
    ReferencesReverted,
    AgentReleaseFailed,
    AgentReleaseStalled,
    AgentReleaseSuspended,
    AgentNotJoined,
    AgentLost,
    TeleportNameConflict,
    SecondAgent,
    IdentityMissing,
    IdentityInvalid,
    IdentityExpired,
    ReissueNotAllowed,
    BotReleaseMissing,
    BotOutputPending,
    BotOutputInvalid,
    KubeconfigPending,
    KubeconfigExpired,
    ProbeFailed,
    ExportNotAllowed,
    KubernetesError,
    TeleportUnreachable,
    TeleportDenied,
    TeleportError,
    JoinFailed,
    KubeconfigRevoked,
    RevocationUnsupported,
    LimitReached,
    ClusterMissing,
    AgentUnverified,
    GrantInvalid,
    LevelClosed,
    LevelUnavailable,
    TooManyGrants,
    SigningKeyInvalid,
    HistoryUnknown,
    AnnotationInvalid,
    AgentVersionRefused,
    AgentUpdateStuck,
}

/// The reason of every condition that is true.
pub const READY: &str = "Ready";
/// The reason of the condition `Healthy` when it is true.
pub const HEALTHY: &str = "Healthy";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// A watch will wake us: no timer.
    Watched,
    /// Nothing will tell us: look again on a short, growing timer.
    Unwatchable,
    /// Try again with exponential backoff.
    Error,
    /// Waiting will not help: idle until an input changes.
    Permanent,
}

impl Reason {
    pub fn waiting(self) -> Waiting {
        match self {
            Self::InProgress
            | Self::Paused
            | Self::NameReserved
            | Self::AgentReleaseMissing
            | Self::ControlPlaneNotInitialized
            | Self::InstallerMissing
            | Self::UserValuesMissing
            | Self::AgentTokenDisplaced
            | Self::InstallerSilent
            | Self::AgentReleaseFailed
            | Self::AgentNotJoined
            | Self::AgentLost
            | Self::AgentUpdateStuck
            | Self::ExportNotAllowed
            | Self::SecondAgent
            | Self::IdentityMissing
            | Self::IdentityInvalid
            | Self::IdentityExpired
            | Self::ReissueNotAllowed
            | Self::BotReleaseMissing
            | Self::BotOutputPending
            | Self::BotOutputInvalid
            | Self::KubeconfigPending
            | Self::KubeconfigRevoked
            | Self::ClusterMissing
            | Self::AgentUnverified
            | Self::KubeconfigExpired => Waiting::Watched,
            Self::ObjectConflict
            | Self::ObjectRewritten
            | Self::AdoptionRequired
            | Self::LimitReached
            | Self::ProbeFailed => Waiting::Unwatchable,
            Self::KubernetesError
            | Self::TeleportUnreachable
            | Self::TeleportDenied
            | Self::JoinFailed
            | Self::TeleportError => Waiting::Error,
            Self::OutOfScope
            | Self::Deleting
            | Self::ReferencesReverted
            | Self::NamespaceTerminating
            | Self::NameTooLong
            | Self::NameUnsupported
            | Self::NameConflict
            | Self::LedgerUnsupported
            | Self::UserValuesInvalid
            | Self::AgentRoleRefused
            | Self::ClusterFailed
            | Self::AgentValuesUnused
            | Self::AgentReleaseStalled
            | Self::AgentReleaseSuspended
            | Self::RevocationUnsupported
            | Self::GrantInvalid
            | Self::LevelClosed
            | Self::LevelUnavailable
            | Self::TooManyGrants
            | Self::SigningKeyInvalid
            | Self::HistoryUnknown
            | Self::AnnotationInvalid
            | Self::AgentVersionRefused
            | Self::TeleportNameConflict => Waiting::Permanent,
        }
    }

    /// Whether only a person can end the wait. We keep looking at an object that is in our way,
    /// but it will not leave by itself.
    pub fn is_fatal(self) -> bool {
        self.waiting() == Waiting::Permanent
            || matches!(self, Self::ObjectConflict | Self::AdoptionRequired)
    }

    pub fn because(self, message: impl fmt::Display) -> Problem {
        Problem {
            reason: self,
            message: message.to_string(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_value(text.into()).ok()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A reason, with a message that says what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reasons of other installations than the default one are on their own pages.
    const PAGES: [&str; 4] = [
        include_str!("../../docs/troubleshooting.md"),
        include_str!("../../docs/how-to/tbot.md"),
        include_str!("../../docs/global-names.md"),
        include_str!("../../docs/migration.md"),
    ];

    /// The first column of every table of reasons in `text`.
    fn rows(text: &str) -> Vec<&str> {
        let mut names: Vec<_> = text
            .split("\n\n")
            .filter(|paragraph| paragraph.starts_with("| Reason |"))
            .flat_map(|table| table.lines().skip(2))
            .map(|row| row.split('`').nth(1).unwrap())
            .collect();
        names.sort_unstable();
        names
    }

    #[test]
    fn the_manual_lists_every_reason_once_and_the_fatal_ones_together() {
        // serde names every variant when it meets an unknown one.
        let error = serde_json::from_value::<Reason>("?".into())
            .unwrap_err()
            .to_string();
        let variants = error.split_once("one of ").unwrap().1.split(", ");
        let mut names: Vec<_> = variants.map(|name| name.trim_matches('`')).collect();
        // `berth status` shows it for a Cluster that has no reason.
        names.push("NoStatus");
        names.sort_unstable();
        let manual = PAGES.join("\n");
        assert_eq!(rows(&manual), names);

        let fatal_sections: Vec<_> = manual
            .split("\n#")
            .filter(|section| section.contains("# Waiting will not help\n"))
            .collect();
        names.retain(|name| Reason::parse(name).is_some_and(Reason::is_fatal));
        assert_eq!(rows(&fatal_sections.join("\n")), names);
    }
}
