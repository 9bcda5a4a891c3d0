//! berth's labels and annotations, and the names that it derives from a Cluster's.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

pub const FINALIZER: &str = "berth.dev/cleanup";
/// The namespace whose UID tells one management cluster from another.
pub const SYSTEM_NAMESPACE: &str = "kube-system";
pub const FIELD_MANAGER: &str = "berth";

pub const IGNORE_LABEL: &str = "berth.dev/ignore";
/// Holds the Cluster's own name, for its HelmChartProxy and ClusterResourceSet to select.
pub const CAAPH_LABEL: &str = "berth.dev/agent";
/// Holds the Cluster's own name, for the ClusterResourceSet with the viewers' binding to select.
pub const VIEWER_LABEL: &str = "berth.dev/viewer-binding";
/// On a namespace, the project of its Clusters in Argo CD.
pub const ARGOCD_PROJECT_LABEL: &str = "berth.dev/argocd-project";
pub const EXPORT_SELECTOR: &str = "berth.dev/export=true";
pub const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";
pub const RENEW_ANNOTATION: &str = "berth.dev/renew";
pub const REVOKE_ANNOTATION: &str = "berth.dev/revoke";
pub const AGENT_VERSION_ANNOTATION: &str = "berth.dev/agent-version";
pub const AGENT_JOIN_ANNOTATION: &str = "berth.dev/agent-join";
pub const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
pub const MOVE_ANNOTATION: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// The shared tbot's HelmRelease, App and Deployment, and its value for `managed-by`.
pub const TBOT: &str = "teleport-tbot";
/// The Cluster's name is a label's value on each of its objects.
pub const MAX_CLUSTER_NAME: usize = 63;

/// Cluster API puts it on all that belongs to a Cluster.
pub const CLUSTER_API_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// The agent's ServiceAccount, with `--agent-join=kubernetes`.
pub const AGENT_ACCOUNT: &str = "teleport-kube-agent";
/// How many characters of a Cluster's UID end its name in Teleport.
const SUFFIX_LENGTH: usize = 8;
const SIGNING_KEY_SUFFIX: &str = "-sa";
const LEDGER_PREFIX: &str = "berth-tokens-";
const STAGING_SUFFIX: &str = ".tbot";
const USER_VALUES_SUFFIX: &str = "-teleport-kube-agent-user-values";

pub type Uid = Arc<str>;

/// A namespace and a name, like kube's `ObjectRef`. The work queue is keyed by the Cluster's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn sibling(&self, name: impl Into<Arc<str>>) -> Self {
        Self::new(self.namespace.clone(), name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The flags that names depend on.
#[derive(Clone, Debug)]
pub struct Layout {
    pub namespace: Arc<str>,
    pub output_namespace: Arc<str>,
    pub argocd_namespace: Arc<str>,
    pub management_cluster: String,
    pub management_cluster_namespace: Option<String>,
    pub agent_app: String,
}

/// Whether a Cluster's namespace is part of its name in Teleport, and of its objects' names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub enum Naming {
    #[default]
    Global,
    Namespaced,
}

impl Naming {
    pub const ALL: [Self; 2] = [Self::Global, Self::Namespaced];

    pub fn is_global(&self) -> bool {
        *self == Self::Global
    }

    pub fn other(self) -> Self {
        match self {
            Self::Global => Self::Namespaced,
            Self::Namespaced => Self::Global,
        }
    }

    /// What stands for the Cluster in the names of objects outside its namespace.
    pub fn stem(self, cluster: &Key) -> Cow<'_, str> {
        match self {
            Self::Global => Cow::Borrowed(&cluster.name),
            Self::Namespaced => format!("{}.{}", cluster.namespace, cluster.name).into(),
        }
    }
}

/// The names that a Cluster is enrolled with, and then keeps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Names {
    #[serde(default, rename = "names")]
    pub scheme: Naming,
    /// What makes the name in Teleport one that no other cluster ever had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suffix: Option<Box<str>>,
}

impl Names {
    /// Global names, and the namespaced names of a Cluster that release 0.2.0 enrolled.
    pub fn without_suffix(scheme: Naming) -> Self {
        Self {
            scheme,
            suffix: None,
        }
    }

    pub fn for_new_cluster(layout: &Layout, scheme: Naming, cluster: &Key, uid: &str) -> Self {
        if scheme.is_global() || layout.is_management_cluster(cluster) {
            return Self::without_suffix(scheme);
        }
        let suffix = &uid[..uid.floor_char_boundary(SUFFIX_LENGTH)];
        Self {
            scheme,
            suffix: Some(suffix.into()),
        }
    }

    /// The names under which `teleport_name` is this Cluster's. The management cluster's own
    /// Cluster has one name under both schemes, and gets `preferred`.
    pub fn leading_to(
        layout: &Layout,
        cluster: &Key,
        teleport_name: &str,
        preferred: Naming,
    ) -> Option<Self> {
        let with_suffix = split_suffix(teleport_name).map(|(_, suffix)| Self {
            scheme: Naming::Namespaced,
            suffix: Some(suffix.into()),
        });
        [preferred, preferred.other()]
            .map(Self::without_suffix)
            .into_iter()
            .chain(with_suffix)
            .find(|names| names.teleport(layout, cluster) == teleport_name)
    }

    /// Whether an earlier or a later cluster can have the same name in Teleport.
    pub fn is_reusable(&self) -> bool {
        self.suffix.is_none()
    }

    /// The cluster's name in Teleport, to which its certificates are pinned.
    pub fn teleport(&self, layout: &Layout, cluster: &Key) -> String {
        let name = self.argocd(layout, cluster);
        match &self.suffix {
            Some(suffix) => format!("{name}-{suffix}"),
            None => name,
        }
    }

    /// The cluster's name in Argo CD. Applications name it, so it has no suffix.
    pub fn argocd(&self, layout: &Layout, cluster: &Key) -> String {
        if layout.is_management_cluster(cluster) {
            return cluster.name.to_string();
        }
        let prefix = &layout.management_cluster;
        let stem = self.scheme.stem(cluster);
        match self.scheme {
            Naming::Global => format!("{prefix}-{stem}"),
            Naming::Namespaced => format!("{prefix}.{stem}"),
        }
    }
}

impl Layout {
    fn is_management_cluster(&self, cluster: &Key) -> bool {
        *cluster.name == self.management_cluster
            && self.management_cluster_namespace.as_deref() == Some(&cluster.namespace)
    }
}

/// Splits off what could be the suffix of a name in Teleport.
fn split_suffix(name: &str) -> Option<(&str, &str)> {
    let (rest, suffix) = name.rsplit_once('-')?;
    let is_suffix =
        suffix.len() == SUFFIX_LENGTH && suffix.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_suffix.then_some((rest, suffix))
}

/// The Cluster names that a name from [`cluster_of`] can stand for, since a Cluster's own name may
/// end in what looks like a suffix.
pub fn with_and_without_suffix(name: &str) -> impl Iterator<Item = &str> {
    std::iter::once(name).chain(split_suffix(name).map(|(rest, _)| rest))
}

/// The kubeconfig Secret's label `berth.dev/state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    Pending,
    Ready,
    Expired,
    Failed,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Pending, Self::Ready, Self::Expired, Self::Failed];

    pub fn label(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Ready => "ready",
            Self::Expired => "expired",
            Self::Failed => "failed",
        }
    }
}

pub fn kubeconfig_secret(cluster: &str) -> String {
    format!("teleport-{cluster}-kubeconfig")
}

pub fn is_kubeconfig_secret(name: &str) -> bool {
    name.starts_with("teleport-") && name.ends_with("-kubeconfig")
}

/// The Secret in which Cluster API keeps the cluster's own admin kubeconfig.
pub fn cluster_api_kubeconfig(cluster: &str) -> String {
    format!("{cluster}-kubeconfig")
}

/// The Cluster whose kubeconfig Secret from Cluster API has the same name as ours for `cluster`.
pub fn cluster_api_claimant(cluster: &str) -> String {
    format!("teleport-{cluster}")
}

/// The reverse of [`cluster_api_claimant`].
pub fn claimed_by_cluster_api(cluster: &str) -> Option<&str> {
    cluster.strip_prefix("teleport-")
}

/// The name under which tbot's chart knows a Cluster's staging output.
pub fn staging_output(cluster: &str) -> String {
    format!("{cluster}{STAGING_SUFFIX}")
}

pub fn tbot_config(cluster: &str) -> String {
    format!("{TBOT}-{cluster}-config")
}

pub fn agent_release(layout: &Layout, cluster: &Key) -> Key {
    cluster.sibling(format!("{}-{}", cluster.name, layout.agent_app))
}

pub fn tbot_release(layout: &Layout) -> Key {
    Key::new(layout.output_namespace.clone(), TBOT)
}

pub fn user_values(cluster: &Key) -> Key {
    cluster.sibling(format!("{}{USER_VALUES_SUFFIX}", cluster.name))
}

/// `share` is the instance's shard, or else its watch filter.
pub fn lease(share: Option<&str>) -> String {
    // A label value may hold capitals and underscores, which a name may not.
    match share {
        None => "berth".to_owned(),
        Some(filter) if is_dns_label(filter) => format!("berth-{filter}"),
        Some(filter) => format!("berth.{}", hex::encode(filter)),
    }
}

/// The reverse of [`Names::teleport`]: the Cluster's namespace, if the name holds it, and its name,
/// which may still end in a suffix.
pub fn cluster_of<'a>(
    layout: &Layout,
    teleport_name: &'a str,
) -> Option<(Option<&'a str>, &'a str)> {
    let rest = teleport_name.strip_prefix(&layout.management_cluster)?;
    match rest.split_at_checked(1) {
        None if rest.is_empty() => Some((None, teleport_name)),
        Some(("-", name)) => Some((None, name)),
        Some((".", stem)) => stem
            .split_once('.')
            .map(|(namespace, name)| (Some(namespace), name)),
        _ => None,
    }
}

/// The Cluster that a stem stands for under [`Naming::Namespaced`].
pub fn cluster_of_stem(stem: &str) -> Option<Key> {
    let (namespace, name) = stem.split_once('.')?;
    Some(Key::new(namespace, name))
}

/// Cluster API's Secret with the key that signs the cluster's ServiceAccount tokens.
pub fn signing_key(cluster: &Key) -> Key {
    cluster.sibling(format!("{}{SIGNING_KEY_SUFFIX}", cluster.name))
}

pub fn cluster_of_signing_key(secret: &Key) -> Option<Key> {
    Some(secret.sibling(secret.name.strip_suffix(SIGNING_KEY_SUFFIX)?))
}

pub fn ledger(uid: &str) -> String {
    format!("{LEDGER_PREFIX}{uid}")
}

pub fn ledger_uid(ledger: &Key) -> Option<&str> {
    ledger.name.strip_prefix(LEDGER_PREFIX)
}

pub fn cluster_of_agent_release(layout: &Layout, release: &Key) -> Option<Key> {
    let name = release
        .name
        .strip_suffix(&layout.agent_app)?
        .strip_suffix('-')?;
    Some(release.sibling(name))
}

pub fn cluster_of_user_values(values: &Key) -> Option<Key> {
    Some(values.sibling(values.name.strip_suffix(USER_VALUES_SUFFIX)?))
}

pub fn cluster_name_of_tbot_config(config: &str) -> Option<&str> {
    config
        .strip_prefix(TBOT)?
        .strip_prefix('-')?
        .strip_suffix("-config")
}

pub fn cluster_name_of_staging_secret(secret: &str) -> Option<&str> {
    secret
        .strip_prefix("teleport-")?
        .strip_suffix("-kubeconfig")?
        .strip_suffix(STAGING_SUFFIX)
}

/// If so, this Cluster's kubeconfig Secret would have the name of another's staging Secret.
pub fn collides_with_staging(cluster: &str) -> bool {
    cluster.ends_with(STAGING_SUFFIX)
}

pub fn is_dns_label(text: &str) -> bool {
    is_label_value(text) && !text.contains(|c: char| c.is_ascii_uppercase() || "._".contains(c))
}

pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

pub fn is_label_value(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

#[cfg(test)]
impl Layout {
    pub fn example() -> Self {
        Self {
            namespace: "berth".into(),
            output_namespace: "out".into(),
            argocd_namespace: "argocd".into(),
            management_cluster: "mc".into(),
            management_cluster_namespace: Some("home".into()),
            agent_app: "agent".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_management_clusters_own_cluster_has_no_prefix() {
        for (namespace, name, expected) in [
            ("home", "mc", "mc"),
            ("org", "mc", "mc-mc"),
            ("home", "a", "mc-a"),
        ] {
            assert_eq!(
                Names::default().teleport(&Layout::example(), &Key::new(namespace, name)),
                expected
            );
            assert_eq!(cluster_of(&Layout::example(), expected), Some((None, name)));
        }
        assert_eq!(cluster_of(&Layout::example(), "mcx-a"), None);
    }

    #[test]
    fn a_namespaced_name_leads_back_to_its_cluster() {
        let layout = Layout::example();
        let names = Names::without_suffix(Naming::Namespaced);
        let name = names.teleport(&layout, &Key::new("org", "a.b"));
        assert_eq!(name, "mc.org.a.b");
        assert_eq!(cluster_of(&layout, &name), Some((Some("org"), "a.b")));
        for of_another_fleet in ["mc.eu-prod", "mcé"] {
            assert_eq!(cluster_of(&layout, of_another_fleet), None);
        }
    }

    #[test]
    fn a_suffix_is_read_back_only_from_the_clusters_own_name() {
        let layout = Layout::example();
        let cluster = Key::new("org", "prod");
        let names = Names::for_new_cluster(&layout, Naming::Namespaced, &cluster, "3f9a1c7e-55");
        assert_eq!(names.teleport(&layout, &cluster), "mc.org.prod-3f9a1c7e");
        assert_eq!(names.argocd(&layout, &cluster), "mc.org.prod");

        let read = |name| Names::leading_to(&layout, &cluster, name, Naming::Namespaced);
        assert_eq!(read("mc.org.prod-3f9a1c7e"), Some(names));
        assert_eq!(read("mc-prod"), Some(Names::default()));
        for of_another in [
            "mc.other.prod-3f9a1c7e",
            "mc.org.prod-eu",
            "mc-prod-3f9a1c7e",
        ] {
            assert_eq!(read(of_another), None);
        }
    }

    #[test]
    fn each_filter_has_a_lease_of_its_own() {
        assert_eq!(
            [None, Some("blue"), Some("Blue")].map(lease),
            ["berth", "berth-blue", "berth.426c7565"]
        );
    }
}
