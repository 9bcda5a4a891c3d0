//! A kubeconfig opens one cluster and never another, although people reuse names.

mod keeping;
mod reuse;
mod strangers;
mod suffix;
mod teams;
mod without_suffix;

use crate::enrolment::claims;

/// The one name in Teleport that the kubeconfig opens.
fn pin(kubeconfig: &str) -> String {
    claims(kubeconfig).pin.unwrap()
}
