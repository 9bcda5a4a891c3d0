# promtool test rules dashboards/alerts.test.yaml
# time() starts at 0.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: each unhealthy Cluster alerts by name, in its own time
    interval: 1m
    input_series:
      - {series: 'berth_cluster_unhealthy_since_timestamp_seconds{pod="a", cluster_namespace="red", cluster_name="old", state="ready", reason="AgentLost"}', values: 0x60}
      - {series: 'berth_cluster_unhealthy_since_timestamp_seconds{pod="a", cluster_namespace="blue", cluster_name="new", state="pending", reason="AgentNotJoined"}', values: 0x60}
    alert_rule_test:
      - {alertname: BerthClusterUnhealthy, eval_time: 15m, exp_alerts: []}
      - alertname: BerthClusterUnhealthy
        eval_time: 20m
        exp_alerts:
          - &lost
            exp_labels: {severity: warning, cluster_namespace: red, cluster_name: old, state: ready, reason: AgentLost}
            exp_annotations: {summary: "Cluster red/old is unhealthy: AgentLost."}
      - alertname: BerthClusterUnhealthy
        eval_time: 31m
        exp_alerts:
          - *lost
          - exp_labels: {severity: warning, cluster_namespace: blue, cluster_name: new, state: pending, reason: AgentNotJoined}
            exp_annotations: {summary: "Cluster blue/new is unhealthy: AgentNotJoined."}

  - name: Clusters that are too many to name, or out of scope, are counted
    interval: 1m
    input_series:
      - {series: 'berth_unhealthy_clusters_unnamed{pod="a"}', values: 0x20 7x20}
      - {series: 'berth_out_of_scope_clusters{pod="a"}', values: 0x20 40x20}
    alert_rule_test:
      - {alertname: BerthManyClustersUnhealthy, eval_time: 30m, exp_alerts: []}
      - {alertname: BerthClustersOutOfScope, eval_time: 22m, exp_alerts: []}
      - alertname: BerthManyClustersUnhealthy
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 7 more Clusters are unhealthy than alerts can name.}
      - alertname: BerthClustersOutOfScope
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "40 enrolled Clusters are outside berth's filter or selector, and are not renewed."}

  - name: an overdue renewal goes on alerting once the credential has expired
    interval: 1m
    input_series:
      - {series: 'berth_next_expiry_timestamp_seconds{kind="kubeconfig"}', values: 3600x60 3601x30}
    alert_rule_test:
      - alertname: BerthRenewalOverdue
        eval_time: 64m
        exp_alerts:
          - exp_labels: {severity: critical, kind: kubeconfig}
            exp_annotations: {summary: "The next kubeconfig to expire is close to it, and is not being renewed."}

  - name: a pending Cluster alerts only after 30 minutes
    interval: 1m
    input_series:
      - {series: 'berth_oldest_pending_seconds{pod="a"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: BerthClusterPending, eval_time: 30m, exp_alerts: []}
      - alertname: BerthClusterPending
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A Cluster has waited more than 30 minutes for its kubeconfig.}

  - name: a failed Cluster alerts, and one that is pending or being deleted does not
    interval: 1m
    input_series:
      - {series: 'berth_clusters{state="pending", reason="WaitingForAgent"}', values: 3x40}
      - {series: 'berth_clusters{state="failed", reason="Deleting"}', values: 1x40}
      - {series: 'berth_clusters{state="failed", reason="NameConflict"}', values: 0x19 1x20}
    alert_rule_test:
      - {alertname: BerthClusterWithoutAccess, eval_time: 30m, exp_alerts: []}
      - alertname: BerthClusterWithoutAccess
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, state: failed, reason: NameConflict}
            exp_annotations: {summary: "Kubeconfigs are failed: NameConflict."}

  - name: an expired grant alerts, and one that is pending or has failed does not
    interval: 1m
    input_series:
      - {series: 'berth_grants{pod="a", state="pending", reason="WaitingForAgent"}', values: 3x40}
      - {series: 'berth_grants{pod="a", state="failed", reason="NameConflict"}', values: 1x40}
      - {series: 'berth_grants{pod="a", state="expired", reason="AgentLost"}', values: _x20 2x20}
    alert_rule_test:
      - {alertname: BerthGrantsExpired, eval_time: 34m, exp_alerts: []}
      - alertname: BerthGrantsExpired
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, state: expired, reason: AgentLost}
            exp_annotations: {summary: "The kubeconfigs of grants have expired: AgentLost."}

  - name: locks alert when they stay pending, even across a change of leader, and not when they pass
    interval: 1m
    input_series:
      - {series: 'berth_pending_locks{pod="a"}', values: 0 40x3 0x4 2x2 stale}
      - {series: 'berth_pending_locks{pod="b"}', values: _x13 2x5 0x5}
    alert_rule_test:
      - {alertname: BerthLocksPending, eval_time: 4m, exp_alerts: []}
      - {alertname: BerthLocksPending, eval_time: 14m, exp_alerts: []}
      - alertname: BerthLocksPending
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Revoked kubeconfigs still work: Teleport has no lock yet for 2 of them."}
      - {alertname: BerthLocksPending, eval_time: 20m, exp_alerts: []}

  - name: a second agent alerts once it has stayed
    interval: 1m
    input_series:
      - {series: 'berth_cluster_health{reason="SecondAgent"}', values: 2x10}
    alert_rule_test:
      - {alertname: BerthSecondAgent, eval_time: 4m, exp_alerts: []}
      - alertname: BerthSecondAgent
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, reason: SecondAgent}
            exp_annotations: {summary: "A second agent gets a share of the requests to 2 Clusters."}

  - name: slow placeholders alert when they are many, a large share and recent
    interval: 1m
    input_series:
      - {series: 'berth_stage_duration_seconds_count{job="burning", stage="placeholder"}', values: 0+2x60 120x30}
      - {series: 'berth_stage_duration_seconds_bucket{job="burning", stage="placeholder", le="0.5"}', values: 0+1x60 60x30}
      - {series: 'berth_stage_duration_seconds_count{job="small-share", stage="placeholder"}', values: 0+100x90}
      - {series: 'berth_stage_duration_seconds_bucket{job="small-share", stage="placeholder", le="0.5"}', values: 0+99x90}
      - {series: 'berth_stage_duration_seconds_count{job="only-one", stage="placeholder"}', values: 0x55 1x35}
      - {series: 'berth_stage_duration_seconds_bucket{job="only-one", stage="placeholder", le="0.5"}', values: 0x90}
      - {series: 'berth_stage_duration_seconds_count{job="grants", stage="grant_placeholder"}', values: 0+2x90}
      - {series: 'berth_stage_duration_seconds_bucket{job="grants", stage="grant_placeholder", le="0.5"}', values: 0x90}
    alert_rule_test:
      - alertname: BerthPlaceholderSlow
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, job: burning, stage: placeholder}
            exp_annotations: {summary: Too many placeholders take longer than 0.5 s.}
      - {alertname: BerthPlaceholderSlow, eval_time: 80m, exp_alerts: []}

  - name: an expiry alerts when it is close and stands still, even across a change of leader
    interval: 1m
    input_series:
      - {series: 'berth_next_expiry_timestamp_seconds{job="stuck", pod="a", kind="identity"}', values: 10800x50 stale}
      - {series: 'berth_next_expiry_timestamp_seconds{job="stuck", pod="b", kind="identity"}', values: _x51 10800x30}
      - {series: 'berth_next_expiry_timestamp_seconds{job="stuck", kind="token"}', values: 176400x80}
      - {series: 'berth_next_expiry_timestamp_seconds{job="far-off", kind="kubeconfig"}', values: 43200x80}
      - {series: 'berth_next_expiry_timestamp_seconds{job="short-lived", kind="identity"}', values: 3600x19 4800x19 6000x19 7200x20}
    alert_rule_test:
      - {alertname: BerthRenewalOverdue, eval_time: 59m, exp_alerts: []}
      - alertname: BerthRenewalOverdue
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, job: stuck, kind: identity}
            exp_annotations: {summary: "The next identity to expire is close to it, and is not being renewed."}
          - exp_labels: {severity: critical, job: stuck, kind: token}
            exp_annotations: {summary: "The next token to expire is close to it, and is not being renewed."}

  - name: Teleport alerts when it refuses or is out of reach, and not when it finds nothing
    interval: 1m
    input_series:
      - {series: 'berth_watch_up{job="unreachable", kind="teleport"}', values: 0x30}
      - {series: 'berth_teleport_request_duration_seconds_count{job="unreachable", code="Unavailable"}', values: 0+1x30}
      - {series: 'berth_teleport_request_duration_seconds_count{job="refused", code="PermissionDenied"}', values: 0+1x30}
      - {series: 'berth_teleport_request_duration_seconds_count{job="refused", code="Ok"}', values: 0+1x30}
      - {series: 'berth_watch_up{job="healthy", pod="leader", kind="teleport"}', values: 1x30}
      - {series: 'berth_watch_up{job="healthy", pod="standby", kind="teleport"}', values: 0x30}
      - {series: 'berth_teleport_request_duration_seconds_count{job="healthy", code="NotFound"}', values: 0+9x30}
      - {series: 'berth_teleport_request_duration_seconds_count{job="healthy", code="Unavailable"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: BerthTeleportFailing, eval_time: 10m, exp_alerts: []}
      - alertname: BerthTeleportFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: refused}
            exp_annotations: {summary: "Over a quarter of berth's calls to Teleport fail."}
      - {alertname: BerthTeleportDown, eval_time: 2m, exp_alerts: []}
      - alertname: BerthTeleportDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: unreachable}
            exp_annotations: {summary: "berth has lost Teleport, so nothing is issued or revoked, and kubeconfigs may not work."}

  - name: a halted rollout alerts at once and names its agents, and old agents alert after a day
    interval: 5m
    input_series:
      - {series: 'berth_agent_rollout_halted{pod="leader"}', values: 0 1x3}
      - {series: 'berth_agent_stuck{pod="leader", cluster_namespace="org-acme", cluster_name="prod"}', values: _ 1x3}
      - {series: 'berth_outdated_agents{pod="leader"}', values: 2x310}
    alert_rule_test:
      - {alertname: BerthAgentRolloutHalted, eval_time: 1m, exp_alerts: []}
      - alertname: BerthAgentRolloutHalted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A change to the agents has halted, because those that got it have not come back."}
      - {alertname: BerthAgentStuck, eval_time: 1m, exp_alerts: []}
      - alertname: BerthAgentStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_namespace: org-acme, cluster_name: prod}
            exp_annotations: {summary: "The agent of org-acme/prod has not come back from a change."}
      - {alertname: BerthAgentsOutdated, eval_time: 23h, exp_alerts: []}
      - alertname: BerthAgentsOutdated
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "2 agents are a major version behind, and Teleport's next major version will refuse them."}

  - name: no leader alerts, and so does no berth, but a handover does not
    interval: 1m
    input_series:
      - {series: 'berth_leader{pod="a"}', values: 1x4 0x25 stale}
      - {series: 'berth_leader{pod="b"}', values: 0x5 1x9 0x14 stale}
    alert_rule_test:
      - {alertname: BerthNoLeader, eval_time: 5m, exp_alerts: []}
      - {alertname: BerthNoLeader, eval_time: 12m, exp_alerts: []}
      - alertname: BerthNoLeader
        eval_time: 20m
        exp_alerts: &leaderless
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No berth replica is leading, so nothing is issued or renewed."}
      - {alertname: BerthNoLeader, eval_time: 45m, exp_alerts: *leaderless}

  - name: a watch alerts when it is silent or down
    interval: 1m
    input_series:
      - {series: 'berth_watch_last_contact_timestamp_seconds{kind="clusters"}', values: 0x20}
      - {series: 'berth_watch_last_contact_timestamp_seconds{kind="configmaps"}', values: 0+60x20}
      - {series: 'berth_watch_up{kind="configmaps"}', values: 1x20}
      - {series: 'berth_watch_up{kind="secrets"}', values: 1x5 0x15}
      - {series: 'berth_watch_up{kind="teleport"}', values: 0x20}
    alert_rule_test:
      - {alertname: BerthWatchStale, eval_time: 9m, exp_alerts: []}
      - alertname: BerthWatchStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, kind: clusters}
            exp_annotations: {summary: berth's watch on clusters is down or silent.}
          - exp_labels: {severity: warning, kind: secrets}
            exp_annotations: {summary: berth's watch on secrets is down or silent.}
