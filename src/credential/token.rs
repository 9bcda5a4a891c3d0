//! Teleport join tokens. The name of a token is its secret, so [`Token`] never prints.

use std::{fmt, sync::Arc};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::jwks::Jwks;
pub use super::roles::Roles;

const MAX_LENGTH: usize = 128;
const PUBLIC_PREFIX: &str = "berth-";

#[derive(Debug, thiserror::Error)]
#[error("a join token is 1 to {MAX_LENGTH} letters, digits or dashes")]
pub struct InvalidToken;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Token(Arc<str>);

impl Token {
    pub fn from_entropy(entropy: [u8; 16]) -> Self {
        Self(hex::encode(entropy).into())
    }

    /// The name of a Cluster's token with the join method `kubernetes`.
    pub fn of_cluster(uid: &str) -> Self {
        Self(format!("{PUBLIC_PREFIX}{uid}").into())
    }

    /// Whether the token's name is a secret. berth makes such a token only once. It renews a token
    /// with the join method `kubernetes` by deleting it and creating it again under the same name.
    pub fn is_secret(&self) -> bool {
        !self.0.starts_with(PUBLIC_PREFIX)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Token {
    type Error = InvalidToken;

    fn try_from(text: String) -> Result<Self, InvalidToken> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        if (1..=MAX_LENGTH).contains(&text.len()) && text.bytes().all(allowed) {
            Ok(Self(text.into()))
        } else {
            Err(InvalidToken)
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(redacted)")
    }
}

/// What Teleport holds about a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    /// `None` for any set of roles, or join method, that we would not have asked for.
    pub roles: Option<Roles>,
    /// The label `cluster`.
    pub cluster: Option<String>,
    /// The label `berth.dev/management-cluster`.
    pub management_cluster: Option<String>,
    /// The label `berth.dev/installation`.
    pub installation: Option<String>,
    /// `None` if it never expires.
    pub expires_at: Option<DateTime<Utc>>,
    /// Set for the join method `kubernetes`.
    pub trust: Option<Trust>,
}

/// Whose ServiceAccount tokens a join token admits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trust {
    pub jwks: Jwks,
    /// As `namespace:name`.
    pub account: String,
}
