//! Only this Cluster's agent counts.

use super::*;

const OURS: [&str; 3] = ["mc", "org", "uid-1"];
const EARLIER: [&str; 3] = ["mc", "org", "uid-0"];
const FOREIGN: [&str; 3] = ["mc-eu", "org", "uid-9"];

fn list(scene: &mut Scene, agents: &[[&str; 3]]) {
    let record = |[management_cluster, namespace, uid]: &[&str; 3]| AgentRecord {
        host: (*uid).into(),
        labels: Arc::new(AgentLabels {
            management_cluster: Some((*management_cluster).into()),
            namespace: Some((*namespace).into()),
            uid: Some((*uid).into()),
            ..AgentLabels::default()
        }),
        expires_at: Some(scene.now + TimeDelta::minutes(10)),
    };
    scene.seen.teleport.agents = Some(agents.iter().map(record).collect());
}

/// With the source `tbot`, tbot writes a kubeconfig for whatever has the name.
fn settle_with_output(scene: &mut Scene) {
    scene.settle();
    let kubeconfig = fixtures::kubeconfig("mc-prod", scene.now + HOUR);
    scene.overwrite(Role::TbotOutput, |fields| {
        fields.with(Field::Kubeconfig, kubeconfig.bytes())
    });
    scene.settle();
}

#[test]
fn a_first_kubeconfig_needs_our_agent_and_no_other_management_clusters() {
    let cases: [(&[_], _); 5] = [
        (&[OURS], None),
        (&[EARLIER, OURS], None),
        (&[EARLIER], Some(Reason::AgentNotJoined)),
        (&[FOREIGN], Some(Reason::TeleportNameConflict)),
        (&[OURS, FOREIGN], Some(Reason::TeleportNameConflict)),
    ];
    for source in [Source::Direct, Source::Tbot] {
        for (agents, reason) in cases {
            let mut scene = Scene::new(source);
            list(&mut scene, agents);
            settle_with_output(&mut scene);
            assert_eq!(scene.reason(), reason, "{source:?} {agents:?}");

            // After a restart, Teleport is heard from later than the API server.
            let teleport = &mut scene.seen.teleport;
            (teleport.link, teleport.agents) = (Link::Connecting, None);
            scene.memory = Memory::default();
            scene.settle();
            assert_eq!(scene.state() == Some("ready"), reason.is_none());
        }
    }
}

#[test]
fn a_cluster_that_had_a_kubeconfig_is_renewed_beside_a_second_agent_which_is_named() {
    let mut scene = Scene::ready();
    list(&mut scene, &[OURS, FOREIGN]);
    scene.now += HOUR * 2;
    scene.settle();

    assert_eq!(scene.status().kubeconfig_expires_at, Some(scene.now + HOUR));
    assert_eq!(scene.reason(), None);
    let joined = scene
        .status()
        .condition(ConditionType::AgentJoined)
        .unwrap();
    assert_eq!(joined.problem(), Some(Reason::SecondAgent));
    assert!(joined.message.contains("mc-eu (host uid-9)"));
}

#[test]
fn the_agent_of_a_former_uid_counts_only_with_the_tokens_and_in_the_same_namespace() {
    for (keeps_tokens, namespace, counts) in [
        (true, "org", true),
        (false, "org", false),
        (true, "other", false),
    ] {
        let mut scene = Scene::ready();
        list(&mut scene, &[["mc", namespace, "uid-1"]]);
        scene.registered.retain(|_| keeps_tokens);
        scene.recreate("uid-2");
        scene.settle();
        scene.memory = Memory::default();
        scene.settle();
        assert_eq!(scene.reason().is_none(), counts);
    }
}

#[test]
fn a_predecessors_agent_is_a_second_agent_only_after_a_heartbeat_in_this_clusters_time() {
    for (minutes, reason) in [(14, "Healthy"), (16, "SecondAgent")] {
        let mut scene = Scene::ready();
        list(&mut scene, &[EARLIER, OURS]);
        let created_at = scene.seen.subject.cluster().unwrap().created_at;
        scene.seen.teleport.agents.as_mut().unwrap()[0].expires_at =
            Some(created_at + TimeDelta::minutes(minutes));
        scene.settle();
        assert_eq!(
            scene
                .status()
                .condition(ConditionType::Healthy)
                .unwrap()
                .reason,
            reason
        );
    }
}
