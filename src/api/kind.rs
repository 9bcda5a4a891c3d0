//! The Kubernetes kinds that berth works with, and how the API server knows each.

use std::fmt;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::{ApiResource, GroupVersionKind};

use super::reason::{Problem, Reason};

const ADDONS: &str = "addons.cluster.x-k8s.io";

pub const CLUSTER: Discovery = Discovery::Custom {
    group: "cluster.x-k8s.io",
    versions: &["v1beta2", "v1beta1"],
    kind: "Cluster",
    plural: "clusters",
};

pub const GRANT: Discovery = Discovery::Custom {
    group: "berth.dev",
    versions: &["v1alpha1"],
    kind: "KubeconfigGrant",
    plural: "kubeconfiggrants",
};

pub const HELM_RELEASE_PROXY: Discovery = Discovery::Custom {
    group: ADDONS,
    versions: &["v1alpha1"],
    kind: "HelmReleaseProxy",
    plural: "helmreleaseproxies",
};

/// A kind, and the versions to look for if it comes from a CRD.
#[derive(Clone, Debug)]
pub enum Discovery {
    Builtin(ApiResource),
    Custom {
        group: &'static str,
        /// In order of preference.
        versions: &'static [&'static str],
        kind: &'static str,
        plural: &'static str,
    },
}

/// The kinds of the objects that berth creates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Secret,
    ConfigMap,
    ClusterAccess,
    HelmRepository,
    HelmRelease,
    HelmChartProxy,
    ClusterResourceSet,
}

/// The kinds of release in which berth adds references to its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseKind {
    HelmRelease,
    App,
}

impl Discovery {
    pub fn preferred(self) -> ApiResource {
        match self {
            Self::Builtin(resource) => resource,
            Self::Custom {
                group,
                versions,
                kind,
                plural,
            } => ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk(group, versions[0], kind),
                plural,
            ),
        }
    }
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Secret,
        Self::ConfigMap,
        Self::ClusterAccess,
        Self::HelmRepository,
        Self::HelmRelease,
        Self::HelmChartProxy,
        Self::ClusterResourceSet,
    ];

    /// Its name in the API.
    pub fn name(self) -> &'static str {
        match self.discovery() {
            Discovery::Custom { kind, .. } => kind,
            Discovery::Builtin(_) if self == Self::Secret => "Secret",
            Discovery::Builtin(_) => "ConfigMap",
        }
    }

    /// Whether it is a custom resource of Flux, CAAPH or Cluster API.
    pub fn is_installer_kind(self) -> bool {
        !matches!(self, Self::Secret | Self::ConfigMap | Self::ClusterAccess)
    }

    pub fn discovery(self) -> Discovery {
        let (group, versions, kind, plural): (_, &[_], _, _) = match self {
            Self::Secret => return Discovery::Builtin(ApiResource::erase::<Secret>(&())),
            Self::ConfigMap => return Discovery::Builtin(ApiResource::erase::<ConfigMap>(&())),
            Self::ClusterAccess => (
                "berth.dev",
                &["v1alpha1"],
                "ClusterAccess",
                "clusteraccesses",
            ),
            Self::HelmRelease => (
                "helm.toolkit.fluxcd.io",
                &["v2", "v2beta2", "v2beta1"],
                "HelmRelease",
                "helmreleases",
            ),
            Self::HelmRepository => (
                "source.toolkit.fluxcd.io",
                &["v1", "v1beta2"],
                "HelmRepository",
                "helmrepositories",
            ),
            Self::HelmChartProxy => (ADDONS, &["v1alpha1"], "HelmChartProxy", "helmchartproxies"),
            Self::ClusterResourceSet => (
                ADDONS,
                &["v1beta2", "v1beta1"],
                "ClusterResourceSet",
                "clusterresourcesets",
            ),
        };
        Discovery::Custom {
            group,
            versions,
            kind,
            plural,
        }
    }

    /// The metrics' label for the watch on berth's objects of this kind.
    pub fn watch_label(self) -> &'static str {
        match (self, self.discovery()) {
            // The watch on users' HelmReleases already has the label `helmreleases`.
            (Self::HelmRelease, _) => "ownhelmreleases",
            (_, Discovery::Custom { plural, .. }) => plural,
            (Self::Secret, _) => "secrets",
            (_, Discovery::Builtin(_)) => "configmaps",
        }
    }

    /// For an installer's kind, the server may serve another version.
    pub fn resource(self) -> ApiResource {
        self.discovery().preferred()
    }

    /// The problem to report if the API server does not serve this kind.
    pub fn absence(self) -> Problem {
        let advice = match self {
            Self::Secret | Self::ConfigMap | Self::ClusterAccess => {
                return Reason::KubernetesError.because(
                    "The ClusterAccess CRD is not installed. Apply the output of `berth crds`.",
                );
            }
            Self::HelmRepository | Self::HelmRelease => {
                "Install Flux's source-controller and helm-controller"
            }
            Self::HelmChartProxy => "Install Cluster API's add-on provider for Helm",
            Self::ClusterResourceSet => "Turn on Cluster API's feature ClusterResourceSet",
        };
        Reason::InstallerMissing.because(format_args!("The {self} CRD is not installed. {advice}."))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ReleaseKind {
    /// Its name in the API.
    pub fn name(self) -> &'static str {
        match self {
            Self::HelmRelease => "HelmRelease",
            Self::App => "App",
        }
    }
    /// The field of its spec that lists where values come from.
    pub fn list(self) -> &'static str {
        match self {
            Self::HelmRelease => "valuesFrom",
            Self::App => "extraConfigs",
        }
    }

    pub fn discovery(self) -> Discovery {
        match self {
            Self::HelmRelease => Kind::HelmRelease.discovery(),
            Self::App => Discovery::Custom {
                group: "application.giantswarm.io",
                versions: &["v1alpha1"],
                kind: "App",
                plural: "apps",
            },
        }
    }
}
