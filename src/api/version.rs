//! The version of a release of Teleport.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TeleportVersion {
    pub major: u16,
    pub minor: u16,
    pub patch: u16,
}

impl TeleportVersion {
    /// `None` for a pre-release too, since Teleport publishes no chart for one.
    pub fn parse(text: &str) -> Option<Self> {
        let version = semver::Version::parse(text).ok()?;
        if !version.pre.is_empty() {
            return None;
        }
        Some(Self {
            major: version.major.try_into().ok()?,
            minor: version.minor.try_into().ok()?,
            patch: version.patch.try_into().ok()?,
        })
    }
}

impl fmt::Display for TeleportVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}
