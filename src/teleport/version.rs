//! What each version of Teleport can do.

use semver::Version;

/// Whether a Teleport of this version can lock one bot instance. That came with 17.7.5 and 18.1.0.
pub fn can_lock_instances(version: &str) -> bool {
    Version::parse(version).is_ok_and(|version| match version.major {
        17 => version >= Version::new(17, 7, 5),
        _ => version >= Version::new(18, 1, 0),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_of_18_are_too_old_to_lock_an_instance() {
        for version in ["17.7.5", "17.10.0", "18.1.0", "19.0.0-dev"] {
            assert!(can_lock_instances(version), "{version}");
        }
        for version in ["16.9.9", "17.7.4", "18.0.2", ""] {
            assert!(!can_lock_instances(version), "{version}");
        }
    }
}
