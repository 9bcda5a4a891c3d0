//! The shell commands that fixes consist of. No I/O.
//!
//! Each goes to the cluster that was checked, whatever the current context is.

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

use super::Site;
use crate::{
    api::Source,
    cli::{fleet::key_of, installation::service_account},
};

/// What `tctl create` does with the roles, bots and join tokens that exist.
#[derive(Clone, Copy)]
pub enum Existing {
    Keep,
    /// Use this only once a join has proved that they are this management cluster's.
    Replace,
}

/// The CRDs belong to whoever installed them, usually Helm, so the apply has to take them over.
pub fn apply_crds(site: &Site) -> String {
    let apply = kubectl(
        site,
        &["apply", "--server-side", "--force-conflicts", "-f", "-"],
    );
    format!("berth crds | {apply}")
}

pub fn create_namespace(site: &Site, name: &str) -> String {
    kubectl(site, &["create", "namespace", name])
}

pub fn describe_pods(site: &Site, deployment: &Deployment) -> String {
    let namespace = key_of(&deployment.metadata).namespace;
    let labels = deployment
        .spec
        .iter()
        .flat_map(|spec| spec.selector.match_labels.iter().flatten());
    let terms: Vec<String> = labels
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    kubectl(
        site,
        &["describe", "pods", "-n", &namespace, "-l", &terms.join(",")],
    )
}

/// `None` unless Helm installed the Deployment.
pub fn restore_roles(site: &Site) -> Option<String> {
    let annotations = site.installation.deployment.as_ref()?.annotations();
    let release = annotations.get("meta.helm.sh/release-name")?;
    let namespace = annotations.get("meta.helm.sh/release-namespace")?;
    let flags = site.connection.flags("--kube-context");
    let manifest = line(
        "helm",
        &["get", "manifest", release, "-n", namespace],
        &flags,
    );
    let reconcile = kubectl(site, &["auth", "reconcile", "-f", "-"]);
    Some(format!("{manifest} | {reconcile}"))
}

/// The command only lists. It removes nothing until the user adds `--yes`.
pub fn list_out_of_scope(site: &Site) -> String {
    let mut flags = site.installation.given_flags.clone();
    flags.extend(site.connection.flags("--context"));
    line("berth", &["gc", "--out-of-scope"], &flags)
}

/// `None` unless berth joins by itself.
pub fn bootstrap_own_join(site: &Site, existing: Existing) -> Option<String> {
    let token = site.installation.join_token()?;
    let mut flags = vec![format!("--join-token={token}")];
    if let Some(account) = site.installation.service_account() {
        flags.push(format!("--service-account={}", account.name));
    }
    Some(bootstrap(site, flags, existing))
}

/// For the bot whose Teleport user is `user`, after it has joined.
///
/// `None` for a tbot that is not the chart's, since berth does not know how that one joins.
pub fn bootstrap_again(site: &Site, user: &str) -> Option<String> {
    let Some(tbot) = &site.neighbours.own_tbot else {
        return bootstrap_own_join(site, Existing::Replace);
    };
    let flags = vec![
        format!("--name={}", user.strip_prefix("bot-")?),
        format!("--service-account={}", service_account(tbot)?.name),
    ];
    Some(bootstrap(site, flags, Existing::Replace))
}

fn bootstrap(site: &Site, of_identity: Vec<String>, existing: Existing) -> String {
    let settings = &site.installation.options.settings;
    let mut flags = vec![
        format!(
            "--management-cluster={}",
            settings.layout.management_cluster
        ),
        format!("--namespace={}", settings.layout.namespace),
    ];
    flags.extend(of_identity);
    if settings.source == Source::Tbot {
        flags.push("--credentials=tbot".into());
    }
    flags.extend(site.connection.flags("--context"));
    let tctl = match existing {
        Existing::Keep => "tctl create",
        Existing::Replace => "tctl create -f",
    };
    format!("{} | {tctl}", line("berth", &["bootstrap"], &flags))
}

fn kubectl(site: &Site, words: &[&str]) -> String {
    line("kubectl", words, &site.connection.flags("--context"))
}

fn line(program: &str, words: &[&str], flags: &[String]) -> String {
    let all = words
        .iter()
        .copied()
        .chain(flags.iter().map(String::as_str));
    let quoted: Vec<String> = all.map(quote).collect();
    format!("{program} {}", quoted.join(" "))
}

fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=./:,@+".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
