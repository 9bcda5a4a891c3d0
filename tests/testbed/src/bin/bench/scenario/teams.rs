//! Every wait in a Cluster's and a grant's life, with every feature on.

use std::any::Any;
use std::time::{Duration, Instant};

use anyhow::Result;
use http::Method;
use serde_json::json;
use testbed::World;
use testbed::teleport::{BOT_ROLE, Record, Right};
use testbed::world::{Launch, MANAGEMENT_CLUSTER, secret_name, teleport_name};

use super::turns::await_quiet;
use super::{Bench, Contender};
use crate::api::{Api, CLUSTERS, GRANTS, RELEASES};
use crate::floor::{Bot, Duties, Recording, Responder};
use crate::load;
use crate::operator::{self, Operator};
use crate::report::{Figure, P50, Unit};
use crate::sightings::Sightings;

const WAITS: [(&str, f64); 6] = [
    ("Every feature on: Cluster sent to placeholder seen", 1.1),
    ("Control plane initialised to the agent's release seen", 1.5),
    ("Every feature on: agent joined to filled Secret seen", 1.5),
    ("Grant sent to placeholder seen", 1.5),
    ("Grant sent to filled Secret seen", 1.5),
    ("Revoke asked to lock in force", 1.5),
];
/// Between two steps that each cost a join, to stay inside Teleport's limit.
const PACE: Duration = Duration::from_secs(1);
const WARM_UP: usize = 1;

pub async fn run(bench: &Bench<'_>, host: &World) -> Result<()> {
    for crd in testbed::installers::Installer::Flux.crds() {
        host.plane.install(*crd).await?;
    }
    let recorded = &world(bench, host).await?;
    let install = async |names: &[String]| life(recorded, Contender::Berth, names).await.map(drop);
    let recording = Recording::make(recorded, launch(recorded), install).await?;

    let mut rounds = [
        [const { Vec::new() }; WAITS.len()],
        [const { Vec::new() }; WAITS.len()],
    ];
    let turn = async |contender| {
        let world = &world(bench, host).await?;
        let _running: Box<dyn Any> = match contender {
            Contender::Berth => Box::new(Operator::start(world, launch(world)).await?),
            Contender::Floor => {
                let duties = Duties::Teams(recording.clone(), Bot::of(world)?.into());
                Box::new(Responder::start(world, duties).await?)
            }
        };
        let lives = life(
            world,
            contender,
            &load::names(WARM_UP as u32 + bench.options.samples / 4),
        )
        .await?;
        for (wait, rounds) in rounds[contender as usize].iter_mut().enumerate() {
            rounds.push(Vec::from_iter(
                lives[WARM_UP..].iter().map(|life| life[wait]),
            ));
        }
        Ok(Vec::new())
    };
    bench
        .in_turns("Every feature on", bench.options.rounds, turn)
        .await?;
    let [berth, floor] = rounds;
    bench
        .report
        .add(WAITS.into_iter().zip(berth.iter().zip(&floor)).map(
            |((what, limit), (berth, floor))| {
                Figure::sampled(what, P50, Unit::Milliseconds, berth)
                    .against_rounds("floor", floor)
                    .at_most(limit)
            },
        ))
}

async fn world(bench: &Bench<'_>, host: &World) -> Result<World> {
    let world = bench.world(|builder| builder.beside(host)).await?;
    world.bootstrap().await;
    world.open_levels(&world.tenant, &["default"]).await;
    world
        .namespace(&world.tenant)
        .label("berth.dev/export", Some("true"))
        .await;
    // For the floor, which has the identity from tbot.
    world.teleport.configure(|settings| {
        settings
            .roles
            .entry(BOT_ROLE.into())
            .or_default()
            .extend([Right::CreateLocks, Right::UpdateLocks])
    })?;
    Ok(world)
}

fn launch(world: &World) -> Launch {
    operator::launch(world).args(world.join_flags()).args([
        "--install-agent=flux",
        "--agent-join=kubernetes",
        "--cluster-names=namespaced",
        "--copy-label=example.com/*",
        "--export=flux,argocd",
        "--max-grant-joins=100",
        "--argocd-namespace",
        &world.operator,
    ])
}

/// Takes each Cluster through all of [`WAITS`], each from a quiet server.
async fn life(
    world: &World,
    contender: Contender,
    names: &[String],
) -> Result<Vec<[f64; WAITS.len()]>> {
    let (api, tenant) = (Api::of(world), &world.tenant);
    let mut pending = Sightings::of_secrets(world, "pending").await?;
    let mut ready = Sightings::of_secrets(world, "ready").await?;
    let mut grant_pending = Sightings::of_secrets_in(world, tenant, "pending").await?;
    let mut grant_ready = Sightings::of_secrets_in(world, tenant, "ready").await?;
    let mut releases = Sightings::of_any(world, &RELEASES.within(tenant)).await?;
    let mut pace = tokio::time::interval(PACE);
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let start = async || await_quiet(world).await.map(|()| Instant::now());

    let mut lives = Vec::new();
    for name in names {
        let stem = match contender {
            Contender::Berth => format!("{tenant}.{name}"),
            Contender::Floor => name.clone(),
        };
        let cluster = world.cluster(name);
        start().await?;
        let placeholder = pending.since(load::send(world, name).await?, &stem).await?;

        let key = rcgen::KeyPair::generate()?.public_key_pem();
        let labels = json!({"cluster.x-k8s.io/cluster-name": name});
        (cluster
            .signing_key()
            .create(json!({"metadata": {"labels": labels}, "stringData": {"tls.crt": key}})))
        .await;
        let created = cluster.exists().await;
        let in_teleport = match contender {
            Contender::Berth => format!("{MANAGEMENT_CLUSTER}.{stem}-{}", &created.uid()[..8]),
            Contender::Floor => teleport_name(name),
        };
        let agent = Record::default()
            .labelled("berth.dev/management-cluster", MANAGEMENT_CLUSTER)
            .labelled("berth.dev/cluster-uid", created.uid());
        let status = format!("{}/{name}/status", CLUSTERS.within(tenant));
        let initialised = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
        let sent = start().await?;
        api.write(Method::PATCH, &status, initialised.to_string())
            .await?;
        let release = releases
            .until(sent, &cluster.agent_helm_release().name)
            .await?;

        pace.tick().await;
        let joined = start().await?;
        world.teleport.register(&in_teleport, "host", agent);
        let fill = ready.since(joined, &stem).await?;

        let spec = json!({"clusterName": name, "secret": {"name": secret_name(name)}});
        let grant = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "KubeconfigGrant", "metadata": {"name": name}, "spec": spec});
        pace.tick().await;
        let sent = start().await?;
        api.create(&GRANTS.within(tenant), grant.to_string())
            .await?;
        let granted = [
            grant_pending.since(sent, name).await?,
            grant_ready.since(sent, name).await?,
        ];

        let (path, locks) = (
            format!("{}/{name}", GRANTS.within(tenant)),
            world.teleport.locks().len(),
        );
        let request = json!({"metadata": {"annotations": {"berth.dev/revoke": "1"}}});
        pace.tick().await;
        let sent = start().await?;
        let locked = async {
            world
                .teleport
                .until("a lock", |teleport| teleport.locks().len() > locks)
                .await?;
            Ok(sent.elapsed().as_secs_f64() * 1e3)
        };
        let (_, revoked) =
            tokio::try_join!(api.write(Method::PATCH, &path, request.to_string()), locked)?;
        lives.push([placeholder, release, fill, granted[0], granted[1], revoked]);
    }
    Ok(lives)
}
