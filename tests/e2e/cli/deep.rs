//! `berth check --deep`. Each of its lines is seen to fail, against a Teleport broken in that one way.

use std::collections::{BTreeMap, BTreeSet};

use testbed::World;
use testbed::teleport::{Defect, Method, Right, Settings};
use testbed::world::{JOIN_TOKEN, Launch};

use super::{assert_mentions, failure, json_of};
use crate::teams::{bootstrapped, joining};

type Break = Box<dyn Fn(&mut Settings)>;

/// With an agent in each of two clusters.
async fn world() -> World {
    let world = bootstrapped(crate::world()).await;
    world.bind_viewers(testbed::world::viewer_binding()).await;
    for name in ["mc-a", "mc-b"] {
        world.teleport.force_join(name, name);
    }
    world
}

/// The result of each line that only `--deep` prints.
async fn deep(launch: Launch) -> BTreeMap<String, String> {
    let output = launch
        .output(&["check", "--deep", "-ojson", "--teleport-timeout=4s"])
        .await;
    let findings = json_of(&output.stdout);
    let findings = findings.as_array().unwrap();
    failure(
        &output,
        i32::from(findings.iter().any(|it| it["result"] == "failed")),
    );
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let own = findings.iter().skip_while(|it| it["check"] != "versions");
    own.map(|it| (text(&it["check"]), text(&it["result"])))
        .collect()
}

fn with_result<'a>(lines: &'a BTreeMap<String, String>, result: &str) -> Vec<&'a str> {
    Vec::from_iter(lines.iter().filter(|it| it.1 == result).map(|it| &**it.0))
}

#[tokio::test]
async fn it_says_what_it_creates_leaves_nothing_lasting_and_prints_no_secret() {
    let world = world().await;
    let output = joining(&world).output(&["check", "--deep"]).await;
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
            .all(|it| it.removed.is_some_and(|at| at < soon))
    );
    let tokens = world
        .teleport
        .calls_of(Method::CreateToken)
        .into_iter()
        .map(|it| it.name);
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
    world.teleport.force_join("mc-a", "host");
    let lines = deep(world.berth()).await;
    assert_eq!(with_result(&lines, "failed"), [""; 0]);
    let untried = [
        "agent-absent",
        "bot-rights",
        "host-lock",
        "join-instances",
        "join-refusal",
        "lock-one",
        "pinning",
        "viewer",
    ];
    assert_eq!(with_result(&lines, "warning"), untried);
}

#[tokio::test]
async fn each_line_fails_against_a_teleport_that_is_broken_in_that_way() {
    let world = world().await;
    let sound = deep(joining(&world)).await;
    assert_eq!(with_result(&sound, "ok").len(), sound.len(), "{sound:?}");
    let mut original = None;
    world
        .teleport
        .configure(|it| original = Some(it.clone()))
        .unwrap();

    let defect = |defect| -> Break { Box::new(move |it| it.defect = Some(defect)) };
    let right = |bot: String, right| -> Break {
        Box::new(move |it| it.roles.get_mut(&bot).unwrap().push(right))
    };
    let viewer = format!("{JOIN_TOKEN}-viewer");
    let breaks: [(&str, Break); _] = [
        (
            "versions",
            Box::new(|settings| settings.version = "18.0.2".into()),
        ),
        ("find", Box::new(|it| it.find = false)),
        ("dial-websocket", defect(Defect::NoWebSocket)),
        ("token-read", defect(Defect::TokenLosesExpiry)),
        ("token-unique", defect(Defect::CreateOverwrites)),
        ("token-list", defect(Defect::TokensUnlisted)),
        ("token-watch", defect(Defect::TokensUnwatched)),
        ("token-absent", defect(Defect::AbsentTokenIsInvalid)),
        ("token-kubernetes", defect(Defect::NoKubernetesTokens)),
        ("agent-absent", defect(Defect::AbsentAgentIsInvalid)),
        ("host-lock", defect(Defect::LockLosesLabels)),
        ("unknown-cluster", defect(Defect::MintsForAnyName)),
        ("lifetime", defect(Defect::IgnoresLifetime)),
        ("kubernetes-only", defect(Defect::AuthTakesKubeconfigs)),
        ("pinning", defect(Defect::IgnoresPin)),
        ("join-instances", defect(Defect::OneInstance)),
        ("join-refusal", defect(Defect::AnyTokenJoins)),
        ("bot-rights", right(viewer.clone(), Right::ReadTokens)),
        ("bot-rights", right(JOIN_TOKEN.into(), Right::EnterClusters)),
        (
            "viewer",
            Box::new(move |it| {
                it.access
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
            .configure(|it| {
                it.clone_from(original.as_ref().unwrap());
                apply(it);
            })
            .unwrap();
        let lines = deep(joining(&world)).await;
        let result = if line.starts_with("dial") {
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
    let behind_it = deep(joining(&world).args(["--proxy-addr", &balancer])).await;
    assert_eq!(
        [&behind_it["dial-alpn"], &behind_it["dial-websocket"]],
        ["warning", "ok"]
    );
    assert_eq!(seen, sound.keys().map(|it| &**it).collect());
}
