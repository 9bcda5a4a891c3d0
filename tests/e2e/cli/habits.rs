//! What the commands have in common with kubectl.

use std::process::Command;

use testbed::Tool;
use testbed::process::{Scratch, run};

use super::{assert_mentions, failure, json_of, row};

#[tokio::test]
async fn the_kubeconfig_the_context_and_its_namespace_are_obeyed() {
    let world = crate::world().start().await;
    world.create_cluster("a").await;
    let mut config = json_of(&world.plane.admin().kubeconfig());
    let mut tenant = config["contexts"][0].clone();
    tenant["name"] = "tenant".into();
    tenant["context"]["namespace"] = world.tenant.clone().into();
    config["contexts"].as_array_mut().unwrap().push(tenant);
    let file = world.files.write("kubeconfig", config.to_string()).unwrap();
    let status = async |context| {
        let launch = world
            .cli()
            .env("KUBECONFIG", world.files.path().join("absent"));
        launch
            .output(&[
                "status",
                "--kubeconfig",
                file.to_str().unwrap(),
                "--context",
                context,
            ])
            .await
    };

    let table = status("tenant").await.success();
    assert_eq!(row(&table, "a")[1], "False");
    assert!(
        !table.contains('\u{1b}'),
        "colour, though stdout is no terminal"
    );
    assert_mentions(failure(&status("typo").await, 1), &["typo"]);
    failure(&world.cli().output(&["wait", "a,metadata.name=b"]).await, 2);
}

#[tokio::test]
async fn flags_may_come_before_the_command_and_the_last_one_wins() {
    let world = crate::world().start().await;
    world.create_cluster("a").await;
    let berth = async |line: &[&str]| world.cli().output(line).await;

    for line in [
        &["-n", &world.tenant, "status", "a"][..],
        &["--namespace=absent", "status", "a", "-n", &world.tenant],
    ] {
        assert_mentions(
            &berth(line).await.success(),
            &[&format!("{}/a", world.tenant)],
        );
    }
    for command in ["status", "check", "gc", "release", "bootstrap"] {
        let output = berth(&["--context", "typo", command]).await;
        assert_mentions(failure(&output, 1), &["no context named \"typo\""]);
    }
}

#[tokio::test]
async fn it_works_as_a_kubectl_plugin() {
    let world = crate::world().start().await;
    world.create_cluster("a").await;
    std::os::unix::fs::symlink(
        env!("CARGO_BIN_EXE_berth"),
        world.files.path().join("kubectl-berth"),
    )
    .unwrap();

    let mut kubectl = Tool::Kubectl.command().await.unwrap();
    kubectl
        .env_clear()
        .env("PATH", world.files.path())
        .env("KUBECONFIG", world.plane.kubeconfig())
        .args(["berth", "status", "-n", &world.tenant]);
    assert_eq!(
        row(&run(&mut kubectl).await.unwrap().success(), "a")[2],
        "NoStatus"
    );
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let mut berth = Command::new(env!("CARGO_BIN_EXE_berth"));
    let script = run(berth.args(["completions", "bash"]))
        .await
        .unwrap()
        .success();
    let files = Scratch::new().unwrap();
    let script = files.write("berth.bash", script).unwrap();
    let complete = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _berth berth "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;

    for (words, expected) in [
        ("berth re", "renew revoke release\n"),
        ("berth wait --rea", "--reachable\n"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", complete])
            .arg(&script)
            .args(words.split(' '));
        assert_eq!(run(&mut bash).await.unwrap().success(), expected);
    }
}
