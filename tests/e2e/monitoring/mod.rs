//! The dashboard, the alerts and their manual agree with what berth exports.

mod alerts;
mod dashboard;
mod metrics;
mod prometheus;

use serde_json::Value;

pub const ALERTS: &str = include_str!("../../../dashboards/alerts.yaml");
pub const DASHBOARD: &str = include_str!("../../../dashboards/berth.json");
const MANUAL: &str = include_str!("../../../docs/monitoring.md");

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn rules() -> Vec<Value> {
    let file: Value = serde_saphyr::from_str(ALERTS).unwrap();
    let rules = items(&file["groups"]).flat_map(|group| items(&group["rules"]));
    rules.cloned().collect()
}

fn dashboard() -> Value {
    serde_json::from_str(DASHBOARD).unwrap()
}
