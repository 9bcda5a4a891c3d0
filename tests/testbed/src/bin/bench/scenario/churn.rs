//! Clusters come and go in waves, and must leave nothing behind in `berth`.

use std::time::Duration;

use anyhow::Result;
use testbed::agent::REPLICAS;
use testbed::world::{Builder, teleport_name};

use super::Bench;
use crate::api::{Api, CLUSTERS, RELEASES};
use crate::load;
use crate::operator::{Operator, launch};
use crate::report::{Figure, Unit};

const WAVES: u32 = 50;

pub async fn run(bench: &Bench<'_>) -> Result<()> {
    let size = bench.options.fleet / 2 / WAVES;
    let what = format!("{} Clusters created and deleted", size * WAVES);
    let progress = bench.report.progress(&what, WAVES);
    let world = bench.world(Builder::private).await?;
    let (api, clusters) = (Api::of(&world), CLUSTERS.within(&world.tenant));
    let operator = Operator::start(&world, launch(&world)).await?;
    let wave = async || {
        let names = load::names(size);
        load::prepare_agents(&world, &names).await?;
        load::enrol(&world, &names).await?;
        api.delete_all(&clusters).await?;
        let are_gone = async || api.is_empty(&clusters).await;
        operator
            .until("to let Clusters go", Duration::from_millis(100), are_gone)
            .await?;
        for name in names.iter().map(|name| teleport_name(name)) {
            for host in REPLICAS {
                world.teleport.leave(&name, host);
            }
        }
        api.delete_all(&RELEASES.within(&world.tenant)).await
    };
    let at_rest = async || {
        operator.settled(&world).await?;
        anyhow::Ok((operator.resident_mebibytes()?, operator.series().await?))
    };

    // A series appears, and code is paged in, when first used.
    wave().await?;
    operator.has_pinged().await?;
    let (memory_before, series_before) = at_rest().await?;
    for _ in 0..WAVES {
        wave().await?;
        progress.step();
    }
    let (memory, series) = at_rest().await?;
    bench.report.add([
        Figure::new(&format!("{what}: memory"), Unit::Mebibytes, memory)
            .against("before", memory_before)
            .at_most(1.1),
        Figure::new(&format!("{what}: metric series"), Unit::Count, series)
            .against("before", series_before)
            .at_most(1.0),
    ])
}
