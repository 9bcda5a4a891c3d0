//! The kinds that berth works with, as the API server knows them.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::ApiResource;

use crate::{
    api::{access::ClusterAccess, names::Kind},
    kubernetes::watch::Discovery,
    plan::observed::ReleaseKind,
};

pub const CLUSTER: Discovery = Discovery::Custom {
    group: "cluster.x-k8s.io",
    versions: &["v1beta2", "v1beta1"],
    kind: "Cluster",
    plural: "clusters",
};

pub const ACCESS: Discovery = Discovery::Custom {
    group: "berth.dev",
    versions: &["v1alpha1"],
    kind: "ClusterAccess",
    plural: "clusteraccesses",
};

pub fn release(kind: ReleaseKind) -> Discovery {
    match kind {
        ReleaseKind::HelmRelease => Discovery::Custom {
            group: "helm.toolkit.fluxcd.io",
            versions: &["v2", "v2beta2", "v2beta1"],
            kind: "HelmRelease",
            plural: "helmreleases",
        },
        ReleaseKind::App => Discovery::Custom {
            group: "application.giantswarm.io",
            versions: &["v1alpha1"],
            kind: "App",
            plural: "apps",
        },
    }
}

pub fn resource(kind: Kind) -> ApiResource {
    match kind {
        Kind::Secret => ApiResource::erase::<Secret>(&()),
        Kind::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
        Kind::ClusterAccess => ApiResource::erase::<ClusterAccess>(&()),
    }
}
