//! The manual says what the binary does.

use std::{collections::BTreeMap, process::Command};

use crate::world;

const README: &str = include_str!("../../README.md");
const REFERENCE: &str = include_str!("../../docs/reference.md");

/// Each flag, with its default if that is a plain value.
type Flags<'a> = BTreeMap<&'a str, Option<&'a str>>;

fn documented_flags() -> Flags<'static> {
    let rows = REFERENCE
        .lines()
        .filter_map(|line| line.strip_prefix("| `--"));
    rows.map(|row| {
        let (flag, rest) = row.split_once("` | ").unwrap();
        (
            flag,
            rest.strip_prefix('`')
                .and_then(|rest| rest.split('`').next()),
        )
    })
    .collect()
}

fn offered_flags(help: &str) -> Flags<'_> {
    let entries = help.split("\n      --").skip(1);
    entries
        .map(|entry| {
            let flag = entry.split([' ', '[', '\n']).next().unwrap();
            let default = entry
                .split_once("[default: ")
                .and_then(|(_, rest)| rest.split(']').next());
            (
                flag,
                default.filter(|default| !default.starts_with(['$', '-'])),
            )
        })
        .collect()
}

#[test]
fn the_reference_lists_every_flag_with_its_default() {
    let help = Command::new(env!("CARGO_BIN_EXE_berth"))
        .args(["run", "--help"])
        .output()
        .unwrap();
    assert_eq!(
        offered_flags(&String::from_utf8(help.stdout).unwrap()),
        documented_flags()
    );
}

#[tokio::test]
async fn the_readmes_kubectl_waits_end_when_the_kubeconfig_is_there() {
    let world = world().defaults().start().await;
    let _berth = world.start_berth().await;
    let wait_in = async |namespace: &str, line: &str, timeout: &str| {
        let line = line
            .replace("cluster-access", &world.output)
            .replace("org-acme", namespace)
            .replace('\'', "");
        let args: Vec<_> = line.split(' ').skip(1).chain([timeout]).collect();
        world.kubectl(&args).await
    };
    let wait = async |line: &str, timeout: &str| wait_in(&world.tenant, line, timeout).await;
    let lines: Vec<_> = README
        .lines()
        .filter(|line| line.starts_with("kubectl wait"))
        .collect();
    let [exists, ready, filled] = lines[..] else {
        panic!("{lines:?}")
    };

    let (created, cluster) =
        tokio::join!(wait(exists, "--timeout=60s"), world.create_cluster("prod"));
    created.success();
    cluster.access().exists().await;
    for line in [filled, ready] {
        assert!(
            wait(line, "--timeout=0")
                .await
                .stderr
                .contains("condition not met")
        );
    }
    let (filled, ready, _agent) = tokio::join!(
        wait(filled, "--timeout=60s"),
        wait(ready, "--timeout=60s"),
        cluster.join()
    );
    filled.success();
    ready.success();
    assert!(cluster.secret().get().await.unwrap().kubeconfig().is_some());

    // A namesake in another namespace has a Secret of its own.
    let rival = world.create_namespace("rival").await;
    let namesake = world.cluster_in(&rival, "prod").create().await;
    namesake.access().exists().await;
    for line in &lines[1..] {
        let waited = wait_in(&rival, line, "--timeout=0").await;
        assert!(waited.stderr.contains("condition not met"), "{waited:?}");
    }
}
