//! tbot's `kubernetes_secret` destination: one key at a time, by GET and an unforced apply.

use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams};
use tokio::time::{Instant, sleep_until};

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "teleport-tbot");
/// client-go lets 10 requests through at once, and then 5 a second.
const BURST: u32 = 10;
pub(super) const REQUEST_SPACING: Duration = Duration::from_millis(200);

pub(super) struct Destination {
    api: Api<Secret>,
    name: String,
    spacing: Duration,
    /// When the rate limit will have recovered in full.
    rested: Instant,
}

impl Destination {
    pub fn new(api: Api<Secret>, name: String, spacing: Duration) -> Self {
        Self {
            api,
            name,
            spacing,
            rested: Instant::now(),
        }
    }

    /// A dry run, which stores nothing.
    pub async fn init(&mut self) -> kube::Result<()> {
        self.apply(None, PatchParams::apply("tbot").dry_run()).await
    }

    pub async fn write(&mut self, key: &str, value: &str) -> kube::Result<()> {
        self.apply(
            Some((key.into(), ByteString(value.into()))),
            PatchParams::apply("tbot"),
        )
        .await
    }

    /// Sends back every key that it read, other owners' too.
    async fn apply(
        &mut self,
        entry: Option<(String, ByteString)>,
        params: PatchParams,
    ) -> kube::Result<()> {
        self.throttle().await;
        let found = self.api.get_opt(&self.name).await?.unwrap_or_default();
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                resource_version: found.metadata.resource_version,
                labels: Some([(MANAGED_BY.0.into(), MANAGED_BY.1.into())].into()),
                ..Default::default()
            },
            type_: found.type_.or_else(|| Some("Opaque".into())),
            data: Some(found.data.into_iter().flatten().chain(entry).collect()),
            ..Default::default()
        };
        self.throttle().await;
        self.api
            .patch(&self.name, &params, &Patch::Apply(secret))
            .await
            .map(drop)
    }

    async fn throttle(&mut self) {
        let now = Instant::now();
        self.rested = self.rested.max(now) + self.spacing;
        if self.rested - now > self.spacing * BURST {
            sleep_until(self.rested - self.spacing * BURST).await;
        }
    }
}
