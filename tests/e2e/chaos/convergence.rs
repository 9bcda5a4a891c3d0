//! What must come to hold once the faults have stopped, with no restart and no resync.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ApiResource;
use testbed::tbot::Tbot;
use testbed::world::{Cluster, Names, Object, Snapshot};
use testbed::{PATIENCE, World, eventually};

use super::audit::decoded;
use super::modes::Exports;
use super::run::Run;
use super::step::{ADOPTED, Change, GRANTED, GrantChange, SLOTS, Step, TAKEN};
use crate::backup::token_holders;
use crate::deletion::objects;
use crate::enrolment::stop_agent;
use crate::teams::{REVOKE, is_locked};

pub type Verdict = Result<(), String>;

pub fn require(holds: bool, complaint: impl FnOnce() -> String) -> Verdict {
    holds.then_some(()).ok_or_else(complaint)
}

async fn change_all(run: &mut Run<'_>, changes: &[Change]) {
    for slot in 0..SLOTS.len() {
        for change in changes {
            run.take(Step::Cluster(slot, *change)).await;
        }
    }
}

async fn change_grants(run: &mut Run<'_>, change: GrantChange) {
    if let Some(grants) = &mut run.grants {
        for slot in 0..GRANTED {
            grants.change(slot, change).await;
        }
    }
}

pub async fn settle(run: &mut Run<'_>) {
    run.take(Step::Heal).await;
    change_all(
        run,
        &[Change::Ignore(false), Change::Pause(false), Change::Join],
    )
    .await;
    // Stands for tbot's next scheduled round.
    run.tbot.iter().for_each(Tbot::renew);
    eventually("the fleet to converge", async || {
        let Err(complaint) = converged(run).await else {
            return Ok(());
        };
        Err(format!("{complaint}; beside {}", outline(run).await))
    })
    .await;
    run.audit.check().await;
    if let Some(grants) = &mut run.grants {
        grants.check(&run.audit).await;
    }
    close_revocations(run).await;
}

/// Takes each request that was carried out off its Cluster, so that it excuses no later lock. A
/// Cluster that cannot have its name keeps its request.
async fn close_revocations(run: &mut Run<'_>) {
    for cluster in &run.clusters {
        let access = cluster.access().get().await;
        let is_served = access.is_some_and(|access| access.condition("Ready")["status"] == "True");
        if is_served && run.audit.revocation(cluster).is_some() {
            cluster.annotate(REVOKE, None).await;
            let has_none = |now: &Snapshot| now.condition("Revoked").is_null();
            cluster.access().until("has no request", has_none).await;
            run.audit.close_revocation(cluster);
        }
    }
}

/// In peace, fills every slot, revokes the grants, restores and revokes the Clusters, and deletes
/// them. Then nothing of berth's is left. So each run has all of these, whatever its timing.
pub async fn wind_up(run: &mut Run<'_>) {
    settle(run).await;
    change_all(run, &[Change::Create]).await;
    change_grants(run, GrantChange::Create).await;
    settle(run).await;

    change_grants(run, GrantChange::Revoke).await;
    if let Some(grants) = &run.grants {
        let converged = async || grants.converged(&run.audit).await;
        eventually("the grants to be revoked", converged).await;
        grants.assert_was_exercised();
    }
    change_all(run, &[Change::LoseAndRestore(PATIENCE), Change::Revoke]).await;
    settle(run).await;

    change_all(run, &[Change::Delete]).await;
    settle(run).await;
    for cluster in &run.clusters {
        for object in objects(cluster) {
            if !run.audit.is_strangers(&object) && !awaits_collection(run, cluster, &object).await {
                object.gone().await;
            }
        }
        if run.modes.installs(&cluster.name) {
            eventually("the agent's release to go", async || {
                let left = cluster.agent_helm_release().get().await;
                left.is_none_or(|left| run.audit.excuses(&left))
            })
            .await;
        }
    }
}

/// What others read stays when its Cluster only vanished, and no garbage collector runs here.
async fn awaits_collection(run: &Run<'_>, cluster: &Cluster<'_>, object: &Object) -> bool {
    let is_read_by_others = token_holders(cluster)
        .iter()
        .any(|holder| holder.name == object.name);
    is_read_by_others
        && object
            .get()
            .await
            .is_some_and(|left| run.audit.excuses(&left))
}

async fn converged(run: &mut Run<'_>) -> Verdict {
    let mut living = Vec::new();
    for cluster in &run.clusters {
        if let Some(current) = cluster.get().await {
            let is_deleted = current["metadata"]["deletionTimestamp"].is_string();
            require(!is_deleted, || format!("{current:?} does not go"))?;
            living.push((cluster, current));
        }
    }
    let mut ledgers = Vec::new();
    for (cluster, current) in &living {
        let secret = cluster.secret().get().await;
        let holder = secret
            .as_ref()
            .and_then(|secret| secret.label("berth.dev/cluster-uid"));
        let is_held_by_twin = living
            .iter()
            .any(|(_, other)| other != current && holder == Some(other.uid()));
        if cluster.name == TAKEN {
            reports(cluster, current, &[("Ready", "ObjectConflict")]).await?;
        } else if is_held_by_twin {
            reports(cluster, current, &[("Ready", "NameConflict")]).await?;
        } else if is_reserved(run, cluster, current).await {
            // Its twin has gone, and a kubeconfig of that one may still work.
        } else {
            works(run, cluster, current).await?;
            ledgers.extend(cluster.ledger().await.get().await);
        }
    }

    for left in marked(run.world).await {
        let owner = left.label("berth.dev/cluster-uid");
        let is_owned = living
            .iter()
            .any(|(_, current)| owner == Some(current.uid()));
        // A ledger that was put back looks restored from a backup, and waits for its Cluster.
        let may_wait = match left.label("berth.dev/role") {
            Some("ledger") => run.audit.excuses(&left) || is_retired(&left),
            // So does the export of a Cluster that vanished, without its key.
            Some("export") => {
                run.audit.excuses(&left) && !left.data("config").unwrap().contains("keyData")
            }
            _ => false,
        };
        require(is_owned || may_wait, || format!("{left:?} is left behind"))?;
    }
    if let Some(grants) = &run.grants {
        grants.converged(&run.audit).await?;
    }
    let leaked = run.audit.leaked(&ledgers);
    require(leaked.is_empty(), || format!("{leaked:?} have no owner"))
}

/// Whether it has nothing left to do but reserve a name, or watch for an agent's return.
fn is_retired(secret: &Snapshot) -> bool {
    let text = secret.data("ledger.json").unwrap_or_default();
    let ledger: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    let evictions = ledger["evictions"].as_array().into_iter().flatten();
    let mut states = evictions.filter_map(|eviction| eviction["state"].as_str());
    ledger["deletedAt"].is_string()
        && ledger["tokens"].as_array().is_none_or(Vec::is_empty)
        && ledger["revokedTokens"].as_array().is_none_or(Vec::is_empty)
        && ledger["kubernetesToken"].is_null()
        && states.all(|state| ["deleted", "spared"].contains(&state))
}

/// Only a global name can be reserved, and only by the ledger of another namespace's Cluster.
async fn is_reserved(run: &Run<'_>, cluster: &Cluster<'_>, current: &Snapshot) -> bool {
    let is_its_twins_ledger = |object: &Snapshot| {
        object.label("berth.dev/role") == Some("ledger")
            && object.label("berth.dev/cluster-name") == Some(&cluster.name)
            && object.label("berth.dev/cluster-namespace") != Some(&cluster.namespace)
    };
    run.modes.names == Names::Global
        && reports(cluster, current, &[("Ready", "NameReserved")])
            .await
            .is_ok()
        && marked(run.world).await.iter().any(is_its_twins_ledger)
}

/// Who is there, and whom each Secret names.
async fn outline(run: &Run<'_>) -> String {
    let (world, mut lines) = (run.world, Vec::new());
    for cluster in &run.clusters {
        if let Some(access) = cluster.access().get().await {
            let (uid, ready) = (&access["status"]["clusterUid"], access.condition("Ready"));
            lines.push(format!("{} {uid} {}", cluster.access(), ready["message"]));
        }
    }
    for namespace in [&world.operator, &world.output] {
        for secret in world
            .list(ApiResource::erase::<Secret>(&()), namespace)
            .await
        {
            let keys: Vec<_> = secret["data"]
                .as_object()
                .into_iter()
                .flat_map(|data| data.keys())
                .collect();
            lines.push(format!(
                "{} {} {keys:?}",
                secret.name(),
                secret["metadata"]["labels"]
            ));
        }
    }
    lines.join(" | ")
}

/// What berth watches in its own two namespaces.
async fn marked(world: &World) -> Vec<Snapshot> {
    let secrets = ApiResource::erase::<Secret>(&());
    let mut all = world.list(secrets.clone(), &world.operator).await;
    all.extend(world.list(secrets, &world.output).await);
    all.extend(
        world
            .list(ApiResource::erase::<ConfigMap>(&()), &world.output)
            .await,
    );
    all.retain(|object| object.label("berth.dev/role").is_some());
    all
}

async fn reports(cluster: &Cluster<'_>, current: &Snapshot, reasons: &[(&str, &str)]) -> Verdict {
    let access = cluster.access().get().await;
    let holds = access.as_ref().is_some_and(|access| {
        let says = |(kind, reason): &(&str, &str)| access.condition(kind)["reason"] == *reason;
        access["status"]["clusterUid"] == current.uid() && reasons.iter().all(says)
    });
    require(holds, || {
        format!("{current:?} has {access:?}, not {reasons:?}")
    })
}

/// Does what the status asks for once berth has stopped fighting over the references.
async fn put_references_in_git(cluster: &Cluster<'_>, access: &Snapshot) {
    let configured = access.condition("AgentConfigured");
    if configured["reason"] == "ReferencesReverted" {
        let (_, lines) = configured["message"]
            .as_str()
            .unwrap()
            .split_once('\n')
            .unwrap();
        let entries: serde_json::Value = serde_saphyr::from_str(lines).unwrap();
        let release = cluster.agent_helm_release();
        release
            .patch(serde_json::json!({"spec": {"valuesFrom": entries}}))
            .await;
    }
}

async fn works(run: &Run<'_>, cluster: &Cluster<'_>, current: &Snapshot) -> Verdict {
    let access = cluster
        .access()
        .get()
        .await
        .ok_or("there is no ClusterAccess")?;
    put_references_in_git(cluster, &access).await;
    // One that joined before berth had replaced a predecessor's values is rightly evicted.
    let name = run.name_in_teleport(cluster).await;
    let installs = run.modes.installs(&cluster.name);
    if run.world.teleport.hosts(&name) != [current.uid()] {
        // berth makes no release while a stranger's agent has the name.
        if installs && cluster.agent_helm_release().get().await.is_none() {
            stop_agent(run.world, &name);
        }
        run.join(cluster).await?;
    }
    let conditions = ["Ready", "BotReady", "Reachable"];
    reports(cluster, current, &conditions.map(|kind| (kind, "Ready"))).await?;
    // No Flux answers the release, which berth reports after a minute.
    if !(installs && access.condition("AgentConfigured")["reason"] == "InstallerSilent") {
        reports(cluster, current, &[("AgentConfigured", "Ready")]).await?;
    }
    if installs {
        let release = cluster.agent_helm_release().get().await;
        let owner = release
            .as_ref()
            .and_then(|release| release.label("berth.dev/cluster-uid"));
        require(owner == Some(current.uid()), || {
            format!("{current:?} has {release:?}")
        })?;
    }
    if let Some(revocation) = run.audit.revocation(cluster) {
        revocation.is_carried_out(run, cluster, &access).await?;
    }
    // A twin that has vanished keeps its name in Argo CD, where its cluster may still have Applications.
    let export = super::audit::export(run.world, cluster).get().await;
    let is_a_twins = export.is_some_and(|export| {
        export.label("berth.dev/cluster-namespace") != Some(&cluster.namespace)
            && run.audit.excuses(&export)
    });
    if run.modes.exports != Exports::None && !is_a_twins {
        reports(cluster, current, &[("Exported", "Ready")]).await?;
    }
    let health = access.condition("Healthy");
    require(health["status"] == "True", || {
        format!("{current:?} has {health}")
    })?;
    require(current.has_finalizer("berth.dev/cleanup"), || {
        format!("{current:?} has no finalizer")
    })?;

    let secret = cluster.secret().get().await;
    let is_current = |secret: &Snapshot| {
        let config: serde_json::Value = serde_saphyr::from_str(&secret.kubeconfig()?).ok()?;
        let trusted = decoded(&config["clusters"][0]["cluster"]["certificate-authority-data"])?;
        let is_its_own = secret.label("berth.dev/cluster-uid")? == current.uid();
        Some(
            is_its_own
                && !is_locked(run.world, &secret.kubeconfig()?)
                && secret.label("berth.dev/role").is_some()
                && trusted.trim() == run.identity.host_cas.trim(),
        )
    };
    require(secret.as_ref().and_then(is_current) == Some(true), || {
        format!("{secret:?} is out of date")
    })?;

    let node = cluster.node_token().get().await;
    if run.modes.has_node_token {
        let token = node
            .as_ref()
            .and_then(|secret| run.world.teleport.token(&secret.data("joinToken")?));
        require(token.is_some_and(|token| token.grants("Node")), || {
            format!("{node:?} has no live token")
        })?;
    } else if !(run.modes.adopts && cluster.name == SLOTS[ADOPTED].1) {
        // Only the old operator's Secret stays without being asked for.
        require(node.is_none(), || format!("{node:?} was not asked for"))?;
    }
    run.join(cluster).await
}
