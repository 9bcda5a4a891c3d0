//! A start among Clusters whose user values are nearly as large as a ConfigMap can be.

use anyhow::Result;
use serde_json::json;
use testbed::world::Builder;

use super::Bench;
use crate::api::{Api, CONFIG_MAPS};
use crate::load::{self, CLIENTS};
use crate::operator::{Operator, launch};
use crate::report::{Figure, Unit};

const CLUSTERS: u32 = 80;
const KILOBYTES: usize = 900;
/// Half of what the chart allows.
const TARGET_MEBIBYTES: f64 = 128.0;

pub async fn run(bench: &Bench<'_>) -> Result<()> {
    let what = format!("Peak memory, {CLUSTERS} Clusters with {KILOBYTES} KB of user values each");
    let progress = bench.report.progress(&what, 1);
    let world = bench.world(Builder::private).await?;
    let (api, names) = (Api::of(&world), load::names(CLUSTERS));
    // Many small mappings, which take the most memory for their size.
    let app = |number| format!("- name: app-{number:08}\n  uri: http://app-{number:08}.internal\n");
    let apps = (0..KILOBYTES * 1000 / app(0).len()).map(app);
    let values = format!("apps:\n{}", String::from_iter(apps));
    let create = async |name: &String| {
        let name_of_values = world.cluster(name).user_values().name;
        let object = json!({"metadata": {"name": name_of_values}, "data": {"values": values}});
        let collection = CONFIG_MAPS.within(&world.tenant);
        api.create(&collection, object.to_string()).await?;
        load::send_with_agent(&world, name).await
    };
    load::prepare_agents(&world, &names).await?;
    load::each(&names, CLIENTS, create).await?;

    let operator = Operator::spawn(launch(&world)).await;
    operator.has_visited(CLUSTERS).await?;
    operator.settled(&world).await?;
    progress.step();

    let peak = Figure::new(&what, Unit::Mebibytes, operator.peak_mebibytes()?);
    bench.report.add([peak.at_most(TARGET_MEBIBYTES)])
}
