//! Each alert fires when it should, only then, and says what to do.

use std::collections::BTreeSet;

use serde_json::Value;
use testbed::Tool;
use testbed::process::run;

use super::{MANUAL, items, rules};

const UNIT_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dashboards/alerts.test.yaml");

fn names() -> BTreeSet<String> {
    let name = |rule: &Value| rule["alert"].as_str().unwrap().to_owned();
    rules().iter().map(name).collect()
}

#[tokio::test]
async fn the_alerts_pass_their_unit_tests() {
    let mut promtool = Tool::Promtool.command().await.unwrap();
    promtool.args(["test", "rules", UNIT_TESTS]);
    run(&mut promtool).await.unwrap().success();
}

#[test]
fn every_alert_is_tested_firing_and_quiet() {
    let file: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(UNIT_TESTS).unwrap()).unwrap();
    for firing in [true, false] {
        let tested = items(&file["tests"])
            .flat_map(|test| items(&test["alert_rule_test"]))
            .filter(|case| items(&case["exp_alerts"]).next().is_some() == firing)
            .map(|case| case["alertname"].as_str().unwrap().to_owned());
        assert_eq!(names(), tested.collect(), "firing: {firing}");
    }
}

#[test]
fn the_runbook_has_an_entry_for_each_alert_and_no_other() {
    let (_, runbook) = MANUAL.split_once("\n## Runbook\n").unwrap();
    let entries = runbook.lines().filter_map(|line| line.strip_prefix("### "));
    assert_eq!(names(), entries.map(String::from).collect());
}
