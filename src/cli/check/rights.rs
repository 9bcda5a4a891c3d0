//! The RBAC rights that the operator needs, given its flags. No I/O.

use k8s_openapi::api::authorization::v1::ResourceAttributes;

use crate::{
    api::{Installer, Kind, Source, names::TBOT},
    controller::Options,
};

const READ_AND_WRITE: &str = "get list watch create patch delete";
const RELEASES: [&str; 2] = [
    "helmreleases.helm.toolkit.fluxcd.io",
    "apps.application.giantswarm.io",
];

pub fn needed(options: &Options) -> Vec<ResourceAttributes> {
    let settings = &options.settings;
    let layout = &settings.layout;
    let mut rights = Vec::new();
    let mut need = |verbs: &str, resource: &str, namespace: Option<&str>, name: Option<&str>| {
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        rights.extend(verbs.split(' ').map(|verb| ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: namespace.map(String::from),
            name: name.map(String::from),
            ..Default::default()
        }));
    };
    need(
        "get list watch patch",
        "clusters.cluster.x-k8s.io",
        None,
        None,
    );
    for resource in ["secrets", "configmaps", "clusteraccesses.berth.dev"] {
        need(READ_AND_WRITE, resource, None, None);
    }
    need("update", "secrets", None, None);
    need("update", "clusteraccesses/status.berth.dev", None, None);
    need("create", "events.events.k8s.io", None, None);
    let output = Some(&*layout.output_namespace);
    let uses_tbot = settings.source == Source::Tbot;
    for resource in RELEASES {
        need("get list watch", resource, None, None);
        if settings.manage_references {
            need("patch", resource, None, None);
        } else if uses_tbot || settings.adopt {
            need("patch", resource, output, Some(TBOT));
        }
    }
    let of_installers = settings.kinds().filter(|kind| kind.is_installer_kind());
    for kind in of_installers.map(Kind::resource) {
        let verbs = match (&*kind.kind, settings.manage_references) {
            // The other verbs on HelmReleases were added above.
            ("HelmRelease", true) => "create delete",
            ("HelmRelease", false) => "create patch delete",
            _ => READ_AND_WRITE,
        };
        need(
            verbs,
            &format!("{}.{}", kind.plural, kind.group),
            None,
            None,
        );
    }
    if settings.agent.installer == Installer::Caaph {
        need(
            "list watch",
            "helmreleaseproxies.addons.cluster.x-k8s.io",
            None,
            None,
        );
    }
    if uses_tbot {
        need("patch", "deployments.apps", output, Some(TBOT));
    }
    need("get list watch", "kubeconfiggrants.berth.dev", None, None);
    need("update", "kubeconfiggrants/status.berth.dev", None, None);
    need("list watch", "namespaces", None, None);
    if options.lease_duration.is_some() {
        need(
            "get list watch create update",
            "leases.coordination.k8s.io",
            Some(&layout.namespace),
            None,
        );
    }
    rights
}

/// Describes a right, as in `patch deployments.apps teleport-tbot in giantswarm`.
pub fn describe(right: &ResourceAttributes) -> String {
    let parts = [
        ("", &right.verb),
        (" ", &right.resource),
        (".", &right.group),
        ("/", &right.subresource),
        (" ", &right.name),
        (" in ", &right.namespace),
    ];
    let part = |(before, text): (&str, &Option<String>)| {
        text.as_ref()
            .filter(|text| !text.is_empty())
            .map(|text| format!("{before}{text}"))
    };
    parts.into_iter().filter_map(part).collect()
}
