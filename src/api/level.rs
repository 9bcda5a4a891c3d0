//! Access levels. Each is a Teleport bot, whose roles its kubeconfigs have.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::names;

const DEFAULT: &str = "default";
const VIEWER: &str = "viewer";
const LABEL_PREFIX: &str = "level.berth.dev/";

/// The group that `berth bootstrap` gives the level `viewer` in a workload cluster.
pub const VIEWER_GROUP: &str = "berth:viewers";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Level(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error("a level's name is at most 63 lower-case letters, digits and inner '-'")]
pub struct InvalidLevel;

impl Level {
    pub fn viewer() -> Self {
        Self(VIEWER.into())
    }

    pub fn is_default(&self) -> bool {
        *self.0 == *DEFAULT
    }

    /// The label that opens this level to a namespace, with the value `true`.
    pub fn label(&self) -> String {
        format!("{LABEL_PREFIX}{self}")
    }

    pub fn opened_by(label: &str, value: &str) -> Option<Self> {
        let name = label.strip_prefix(LABEL_PREFIX)?;
        (value == "true").then(|| Self(name.into()))
    }

    /// The name of its bot and join token, given those of the bot that manages tokens and locks.
    pub fn usual_token(&self, join_token: &str) -> String {
        format!("{join_token}-{self}")
    }
}

/// The level of a Cluster's own kubeconfig Secret.
impl Default for Level {
    fn default() -> Self {
        Self(DEFAULT.into())
    }
}

impl FromStr for Level {
    type Err = InvalidLevel;

    fn from_str(text: &str) -> Result<Self, InvalidLevel> {
        names::is_dns_label(text)
            .then(|| Self(text.into()))
            .ok_or(InvalidLevel)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
