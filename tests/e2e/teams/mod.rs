//! Many teams on one management cluster: grants, berth's own join, and revocation.

mod commands;
mod grants;
mod joining;
mod lock_lifetime;
mod reserved_secrets;
mod revoking;

use testbed::World;
use testbed::world::{Berth, Builder, Grant, Launch, Object, Snapshot};

use crate::enrolment::claims;

pub const REVOKE: &str = "berth.dev/revoke";

/// A world whose Teleport has what `berth bootstrap` prints, with both levels open to the tenant.
pub async fn bootstrapped(builder: Builder) -> World {
    let world = builder.start().await;
    world.bootstrap().await;
    world
        .open_levels(&world.tenant, &["default", "viewer"])
        .await;
    world
}

pub fn joining(world: &World) -> Launch {
    world.berth().args(world.join_flags())
}

/// A world on the defaults, with the level `default` open to the tenant.
pub async fn open_to_grants(builder: Builder) -> World {
    let world = builder.defaults().start().await;
    world.open_levels(&world.tenant, &["default"]).await;
    world
}

/// Runs berth with its own join, and with no identity to fall back on.
async fn start() -> (World, Berth) {
    let world = bootstrapped(crate::world()).await;
    world.identity_secret().delete().await;
    let berth = joining(&world).start().await;
    (world, berth)
}

/// A grant of the level `default`, and its first kubeconfig.
pub async fn granted(world: &World, name: &str, cluster: &str) -> (Grant, String) {
    let grant = world.grant(name).ask(cluster, "default").await;
    let kubeconfig = grant.kubeconfig().await;
    (grant, kubeconfig)
}

/// Waits for a kubeconfig other than `old`.
pub async fn replacement(secret: &Object, old: &str) -> String {
    let differs = |now: &Snapshot| now.kubeconfig().is_some_and(|new| new != old);
    let secret = secret.until("has a new kubeconfig", differs).await;
    secret.kubeconfig().unwrap()
}

pub fn is_locked(world: &World, kubeconfig: &str) -> bool {
    world.teleport.is_locked(&claims(kubeconfig))
}

pub async fn gets_locked(world: &World, kubeconfig: &str) {
    let locked = world
        .teleport
        .until("a lock", |_| is_locked(world, kubeconfig));
    locked.await.unwrap();
}

pub async fn echoes(object: &Object, request: &str) {
    let holds = |now: &Snapshot| now["status"]["observedRevoke"] == request;
    object.until("echoes the request", holds).await;
}
