//! What tells one installation of berth from every other that shares its Teleport.

use crate::credential::digest;

/// The value of `berth.dev/installation` on the join tokens that berth makes. It depends on no
/// name that people choose for the management cluster, since two of them can be called alike.
pub fn installation_id(system_namespace_uid: &str, berth_namespace: &str) -> String {
    digest([system_namespace_uid, berth_namespace])
}
