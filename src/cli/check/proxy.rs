//! Compares what Teleport's proxy says of itself with the installation. No I/O.

use k8s_openapi::api::apps::v1::Deployment;

use super::{Site, finding::Finding};
use crate::{
    api::Installer,
    cli::{account_token::audiences, fleet::key_of, installation::pod},
    teleport::{self, Description},
};

/// Teleport Cloud reports this edition too.
const ENTERPRISE: &str = "ent";

pub fn is_enterprise(teleport: &Description) -> bool {
    teleport.edition.as_deref() == Some(ENTERPRISE)
}

/// Teleport accepts a ServiceAccount token only if it was issued for the Teleport cluster's name.
///
/// `None` if the pod that joins has no such token to compare.
pub fn cluster_name(site: &Site, teleport: &Description) -> Option<Finding> {
    const CHECK: &str = "cluster-name";
    let joining = if site.installation.joins() {
        &site.installation.deployment
    } else {
        &site.neighbours.own_tbot
    };
    let joining = joining.as_ref()?;
    let name = &teleport.cluster_name;
    if audiences(joining).any(|audience| audience == name) {
        return Some(Finding::ok(
            CHECK,
            format!("this Teleport is called {name}"),
        ));
    }
    let detail = format!(
        "this Teleport is called {name}, but {} joins with a token for {}",
        key_of(&joining.metadata),
        audiences(joining).next()?
    );
    let fix = format!("set the chart's value teleport.teleportClusterName to {name}");
    Some(Finding::failed(CHECK, detail, fix))
}

pub fn versions(site: &Site, teleport: &Description) -> Vec<Finding> {
    let mut findings = Vec::new();
    if site.installation.joins() {
        findings.push(can_lock(&teleport.version));
    }
    for tbot in site.neighbours.tbots() {
        findings.extend(tbot_version(tbot, &teleport.version));
    }
    findings
}

/// berth sets `enterprise` only in its own releases, since it changes the agent's image.
pub fn edition(site: &Site, teleport: &Description) -> Option<Finding> {
    let installer = site.installation.options.settings.agent.installer;
    if !is_enterprise(teleport) || installer != Installer::None {
        return None;
    }
    Some(Finding::warning(
        "edition",
        "this Teleport is Enterprise or Cloud, and berth does not make the agents' releases",
        "see that their values have `enterprise: true`",
    ))
}

fn can_lock(version: &str) -> Finding {
    const CHECK: &str = "can-lock";
    if teleport::can_lock_instances(version) {
        return Finding::ok(CHECK, format!("Teleport {version} can lock one kubeconfig"));
    }
    Finding::failed(
        CHECK,
        format!("Teleport {version} cannot lock one kubeconfig, so nothing can be revoked"),
        "upgrade Teleport's Auth service and proxies to 17.7.5, or to 18.1.0 or later",
    )
}

/// Teleport supports clients of its own major version, and of the one before.
///
/// `None` if the image's tag does not show tbot's version.
fn tbot_version(tbot: &Deployment, teleport_version: &str) -> Option<Finding> {
    const CHECK: &str = "tbot-version";
    let tag = image_tag(pod(tbot)?.containers.first()?.image.as_deref()?)?;
    let runs = format!("{} runs tbot {tag}", key_of(&tbot.metadata));
    let fault = match major(teleport_version)? - major(tag)? {
        0 | 1 => return Some(Finding::ok(CHECK, runs)),
        ..0 => "is newer than",
        2.. => "is too old for",
    };
    Some(Finding::failed(
        CHECK,
        format!("{runs}, which {fault} Teleport {teleport_version}"),
        format!(
            "run tbot {teleport_version}; in berth's chart, that is the value \
             identity.tbot.image.tag"
        ),
    ))
}

fn image_tag(image: &str) -> Option<&str> {
    let without_digest = image.split('@').next()?;
    let last_part = without_digest.rsplit('/').next()?;
    Some(last_part.split_once(':')?.1)
}

fn major(version: &str) -> Option<i32> {
    let digits = version.trim_start_matches('v').split('.').next()?;
    digits.parse::<u8>().ok().map(i32::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_and_a_digest_are_not_taken_for_a_tag() {
        for (image, tag) in [
            ("example.com:5000/tbot:18.7.6@sha256:17", Some("18.7.6")),
            ("example.com:5000/tbot", None),
            ("example.com/tbot@sha256:17", None),
        ] {
            assert_eq!(image_tag(image), tag);
        }
    }
}
