//! The checks that berth and the tbots that it depends on are running.

use k8s_openapi::api::apps::v1::Deployment;
use kube::{ResourceExt, core::ApiResource};

use super::{Site, commands, finding::Finding};
use crate::{
    api::{Source, names},
    cli::{
        error::Error,
        fleet::key_of,
        installation::{Installation, watch_filters},
        objects::or_empty_if_denied,
    },
    controller::IdentitySource,
    kubernetes::{Client, Query},
};

const RELEASE_LABEL: &str = "app.kubernetes.io/instance";
const COMPONENT_LABEL: &str = "app.kubernetes.io/component";

/// The Deployments beside berth's own. One that the user may not read counts as absent.
pub struct Neighbours {
    /// The chart's tbot, which writes berth's identity.
    pub own_tbot: Option<Deployment>,
    /// The tbot that writes the kubeconfigs with `--credentials=tbot`.
    pub shared_tbot: Option<Deployment>,
    /// How many replicas of berth run in its namespace, over all shards. It is at least 1.
    pub replicas: usize,
}

impl Neighbours {
    pub async fn find(client: &Client, installation: &Installation) -> Result<Self, Error> {
        let options = &installation.options;
        let layout = &options.settings.layout;
        let at_home = Query {
            namespace: Some(&layout.namespace),
            ..Query::default()
        };
        let deployments = list(client, at_home).await?;
        let replicas: i32 = deployments
            .iter()
            .filter(|deployment| watch_filters(deployment).next().is_some())
            .filter_map(|deployment| deployment.spec.as_ref()?.replicas)
            .sum();
        let own_tbot = match (&options.identity, &installation.deployment) {
            (IdentitySource::Secret(_), Some(berth)) => deployments
                .into_iter()
                .find(|deployment| is_tbot_of(berth, deployment)),
            _ => None,
        };
        let shared_tbot = match options.settings.source {
            Source::Tbot => list(client, Query::only(&names::tbot_release(layout)))
                .await?
                .pop(),
            Source::Direct => None,
        };
        Ok(Self {
            own_tbot,
            shared_tbot,
            replicas: usize::try_from(replicas).unwrap_or_default().max(1),
        })
    }

    pub fn tbots(&self) -> impl Iterator<Item = &Deployment> {
        self.own_tbot.iter().chain(&self.shared_tbot)
    }
}

pub fn check(site: &Site) -> Vec<Finding> {
    let berth = match &site.installation.deployment {
        Some(deployment) => availability(site, "deployment", deployment),
        None => Finding::warning(
            "deployment",
            "none was found, so the settings are those of the flags",
            "install the chart, or name the Deployment with -n and --deployment",
        ),
    };
    // What a tbot wrote stays valid for hours, so nothing else shows in time that it is down.
    let tbots = site
        .neighbours
        .tbots()
        .map(|tbot| availability(site, "tbot", tbot));
    [berth].into_iter().chain(tbots).collect()
}

fn availability(site: &Site, check: &'static str, deployment: &Deployment) -> Finding {
    let at = key_of(&deployment.metadata);
    let status = deployment.status.as_ref();
    match status.and_then(|status| status.available_replicas) {
        Some(available @ 1..) => Finding::ok(check, format!("{at} has {available} available")),
        _ => Finding::failed(
            check,
            format!("{at} has no replica available"),
            "its pods' events and last messages say why",
        )
        .with_command(commands::describe_pods(site, deployment)),
    }
}

async fn list(client: &Client, query: Query<'_>) -> Result<Vec<Deployment>, Error> {
    let listed = client
        .list(&ApiResource::erase::<Deployment>(&()), query)
        .await;
    or_empty_if_denied(listed.map_err(Error::from))
}

fn is_tbot_of(berth: &Deployment, other: &Deployment) -> bool {
    let component = other
        .spec
        .as_ref()
        .and_then(|spec| spec.selector.match_labels.as_ref()?.get(COMPONENT_LABEL));
    component.is_some_and(|component| component == "tbot")
        && other.labels().get(RELEASE_LABEL) == berth.labels().get(RELEASE_LABEL)
}
