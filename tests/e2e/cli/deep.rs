//! `berth check --deep`. Each line is seen to fail, against a Teleport broken in that one way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use testbed::World;
use testbed::process::Output;
use testbed::teleport::{Defect, HttpsJoin, JoinService, Method, Record, Right, Settings};
use testbed::world::{JOIN_TOKEN, Launch};

use super::{assert_mentions, failure, json_of, register_agent};
use crate::teams::{bootstrapped, joining};

/// The lines whose assumption berth can do without.
const ONLY_WARN: [&str; 4] = [
    "dial-websocket",
    "join-service",
    "join-https",
    "lifetime-granted",
];

type Break = Box<dyn Fn(&mut Settings)>;

/// With an agent in each of two clusters.
async fn world() -> World {
    let world = bootstrapped(crate::world()).await;
    world.bind_viewers(testbed::world::viewer_binding()).await;
    for name in ["mc-a", "mc-b"] {
        register_agent(&world, name);
    }
    world
}

/// Runs the check while the agents announce themselves far more often than real ones do.
async fn check(world: &World, launch: Launch, flags: &[&str]) -> Output {
    let heartbeats = async {
        let mut beat = tokio::time::interval(Duration::from_millis(200));
        loop {
            beat.tick().await;
            world.teleport.heartbeat();
        }
    };
    let command = [&["check", "--deep"], flags].concat();
    tokio::select! {
        output = launch.output(&command) => output,
        never = heartbeats => never,
    }
}

/// The result of each line that only `--deep` prints.
async fn deep(world: &World, launch: Launch) -> BTreeMap<String, String> {
    let output = check(world, launch, &["-ojson", "--teleport-timeout=4s"]).await;
    let findings = json_of(&output.stdout);
    let findings = findings.as_array().unwrap();
    failure(
        &output,
        i32::from(findings.iter().any(|finding| finding["result"] == "failed")),
    );
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let own = findings
        .iter()
        .skip_while(|finding| finding["check"] != "versions");
    own.map(|finding| (text(&finding["check"]), text(&finding["result"])))
        .collect()
}

fn with_result<'a>(lines: &'a BTreeMap<String, String>, result: &str) -> Vec<&'a str> {
    let matching = lines.iter().filter(|(_, found)| *found == result);
    matching.map(|(line, _)| line.as_str()).collect()
}

#[tokio::test]
async fn it_says_what_it_creates_leaves_nothing_lasting_and_prints_no_secret() {
    let world = world().await;
    let output = check(&world, joining(&world), &[]).await;
    assert_mentions(
        &output.stderr,
        &["This creates in Teleport", "attached to a bug"],
    );
    let report = output.success();
    assert_eq!(world.teleport.tokens(), []);
    let soon = chrono::Utc::now() + chrono::TimeDelta::minutes(30);
    assert!(
        world
            .teleport
            .locks()
            .iter()
            .all(|lock| lock.removed.is_some_and(|at| at < soon))
    );
    let tokens = world
        .teleport
        .calls_of(Method::CreateToken)
        .into_iter()
        .map(|call| call.name);
    for secret in tokens.chain([
        std::fs::read_to_string(world.jwt_file()).unwrap(),
        "PRIVATE KEY".into(),
    ]) {
        assert!(!report.contains(&secret), "{report}");
    }
}

#[tokio::test]
async fn with_tbots_identity_and_one_cluster_what_cannot_be_tried_is_said_to_be_so() {
    let world = crate::world().start().await;
    register_agent(&world, "mc-a");
    let lines = deep(&world, world.berth()).await;
    assert_eq!(with_result(&lines, "failed"), [""; 0]);
    let untried = [
        "bot-rights",
        "join-https",
        "join-instances",
        "join-refusal",
        "join-service",
        "lifetime-granted",
        "lock-one",
        "pinning",
        "viewer",
    ];
    assert_eq!(with_result(&lines, "warning"), untried);
}

#[tokio::test]
async fn each_line_fails_against_a_teleport_that_is_broken_in_that_way() {
    let world = world().await;
    let sound = deep(&world, joining(&world)).await;
    assert_eq!(with_result(&sound, "ok").len(), sound.len(), "{sound:?}");
    let mut original = None;
    world
        .teleport
        .configure(|settings| original = Some(settings.clone()))
        .unwrap();

    let defect = |defect| -> Break { Box::new(move |settings| settings.defect = Some(defect)) };
    let right = |bot: String, right| -> Break {
        Box::new(move |settings| settings.roles.get_mut(&bot).unwrap().push(right))
    };
    let viewer = format!("{JOIN_TOKEN}-viewer");
    let breaks: [(&str, Break); _] = [
        (
            "versions",
            Box::new(|settings| settings.version = "18.0.2".into()),
        ),
        ("find", Box::new(|settings| settings.find = false)),
        ("dial-websocket", defect(Defect::NoWebSocket)),
        ("token-read", defect(Defect::TokenLosesExpiry)),
        ("token-unique", defect(Defect::CreateOverwrites)),
        ("token-list", defect(Defect::TokensUnlisted)),
        ("token-watch", defect(Defect::TokensUnwatched)),
        ("token-absent", defect(Defect::AbsentTokenIsInvalid)),
        ("token-kubernetes", defect(Defect::NoKubernetesTokens)),
        ("agent-watch", defect(Defect::AgentsUnwatched)),
        ("agent-absent", defect(Defect::AbsentAgentIsInvalid)),
        ("host-lock", defect(Defect::LockLosesLabels)),
        ("unknown-cluster", defect(Defect::MintsForAnyName)),
        ("lifetime", defect(Defect::IgnoresLifetime)),
        (
            "lifetime-granted",
            Box::new(|settings| settings.max_ttl = chrono::TimeDelta::hours(8)),
        ),
        ("kubernetes-only", defect(Defect::AuthTakesKubeconfigs)),
        ("pinning", defect(Defect::IgnoresPin)),
        (
            "join-service",
            Box::new(|settings| settings.join_service = JoinService::Absent),
        ),
        (
            "join-https",
            Box::new(|settings| settings.https_join = HttpsJoin::SwitchedOff),
        ),
        ("join-instances", defect(Defect::OneInstance)),
        ("join-refusal", defect(Defect::AnyTokenJoins)),
        ("bot-rights", right(viewer.clone(), Right::ReadTokens)),
        ("bot-rights", right(JOIN_TOKEN.into(), Right::EnterClusters)),
        (
            "viewer",
            Box::new(move |settings| {
                settings
                    .access
                    .get_mut(&viewer)
                    .unwrap()
                    .groups
                    .push("system:masters".into())
            }),
        ),
        ("lock-one", defect(Defect::IgnoresLocks)),
        ("lock-one", defect(Defect::LocksEveryone)),
    ];
    let mut seen = BTreeSet::from(["dial-alpn"]);
    for (line, apply) in breaks {
        world.teleport.clear_locks();
        world
            .teleport
            .configure(|settings| {
                settings.clone_from(original.as_ref().unwrap());
                apply(settings);
            })
            .unwrap();
        let lines = deep(&world, joining(&world)).await;
        let result = if ONLY_WARN.contains(&line) {
            "warning"
        } else {
            "failed"
        };
        assert!(
            with_result(&lines, result).contains(&line),
            "{line}: {lines:?}"
        );
        seen.insert(line);
    }

    let balancer = world.teleport.balancer_addr().to_string();
    let behind_it = deep(&world, joining(&world).args(["--proxy-addr", &balancer])).await;
    assert_eq!(
        [&behind_it["dial-alpn"], &behind_it["dial-websocket"]],
        ["warning", "ok"]
    );
    assert_eq!(behind_it["join-service"], "ok");
    assert_eq!(seen, sound.keys().map(String::as_str).collect());
}

#[tokio::test]
async fn a_watch_that_had_no_agent_to_report_is_neither_passed_nor_failed() {
    let world = crate::world().start().await;
    let silent = Record::default().expiring(chrono::Utc::now() + chrono::TimeDelta::hours(1));
    world.teleport.register("mc-a", "host", silent);
    assert_eq!(deep(&world, world.berth()).await["agent-watch"], "warning");
}
