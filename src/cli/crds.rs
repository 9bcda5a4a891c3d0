//! `berth crds`: the CustomResourceDefinitions, for those who install them themselves.

use kube::CustomResourceExt;

use crate::{
    api::{ClusterAccess, KubeconfigGrant},
    input::yaml,
};

pub fn manifest() -> String {
    let crds = [ClusterAccess::crd(), KubeconfigGrant::crd()];
    crds.map(|crd| yaml::render(&crd)).join("---\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_crds_are_current() {
        let files = [
            include_str!("../../crds/clusteraccesses.berth.dev.yaml"),
            include_str!("../../crds/kubeconfiggrants.berth.dev.yaml"),
        ];
        assert!(
            super::manifest() == files.join("---\n"),
            "write each document of `cargo run -- crds` to its file in crds/"
        );
    }
}
