# A Prometheus rule file. Each alert has a section of its name in docs/monitoring.md.
# Replicas are merged with `without`, which keeps whatever labels tell installations apart.
groups:
  - name: berth
    rules:
      # One alert for each Cluster, to route by cluster_namespace. The time comes from its status,
      # so neither a new reason nor a new leader starts the wait again.
      - alert: BerthClusterUnhealthy
        expr: |
          time() - max without (instance, pod) (berth_cluster_unhealthy_since_timestamp_seconds{state!="pending"}) > 15 * 60
          or
          time() - max without (instance, pod) (berth_cluster_unhealthy_since_timestamp_seconds) > 30 * 60
        labels:
          severity: warning
        annotations:
          summary: "Cluster {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is unhealthy: {{ $labels.reason }}."

      - alert: BerthManyClustersUnhealthy
        expr: max without (instance, pod) (berth_unhealthy_clusters_unnamed) > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} more Clusters are unhealthy than alerts can name."

      - alert: BerthClustersOutOfScope
        expr: max without (instance, pod) (berth_out_of_scope_clusters) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} enrolled Clusters are outside berth's filter or selector, and are not renewed."

      - alert: BerthClusterPending
        expr: max without (instance, pod) (berth_oldest_pending_seconds) > 30 * 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A Cluster has waited more than 30 minutes for its kubeconfig.

      - alert: BerthClusterWithoutAccess
        expr: max without (instance, pod) (berth_clusters{state=~"failed|expired", reason!="Deleting"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Kubeconfigs are {{ $labels.state }}: {{ $labels.reason }}."

      # A grant that has failed is left to its team: most often it asks for a level that is not open to them.
      - alert: BerthGrantsExpired
        expr: max without (instance, pod) (berth_grants{state="expired"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The kubeconfigs of grants have expired: {{ $labels.reason }}."

      - alert: BerthSecondAgent
        expr: max without (instance, pod) (berth_cluster_health{reason="SecondAgent"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A second agent gets a share of the requests to {{ $value }} Clusters."

      - alert: BerthLocksPending
        expr: max without (instance, pod) (berth_pending_locks) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Revoked kubeconfigs still work: Teleport has no lock yet for {{ $value }} of them."

      # The objective is 99% within 0.5 s. At 14.4 times that error rate, an hour spends 2% of a month's budget.
      # Clusters are made rarely, so it also takes three slow ones, and one of them recent.
      - alert: BerthPlaceholderSlow
        expr: |
          (
              sum without (instance, pod) (increase(berth_stage_duration_seconds_count{stage="placeholder"}[1h]))
            - sum without (instance, pod, le) (increase(berth_stage_duration_seconds_bucket{stage="placeholder", le="0.5"}[1h]))
          )
          >= clamp_min(14.4 * 0.01 * sum without (instance, pod) (increase(berth_stage_duration_seconds_count{stage="placeholder"}[1h])), 3)
          and
              sum without (instance, pod) (increase(berth_stage_duration_seconds_count{stage="placeholder"}[15m]))
            - sum without (instance, pod, le) (increase(berth_stage_duration_seconds_bucket{stage="placeholder", le="0.5"}[15m]))
          > 0.5
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Too many placeholders take longer than 0.5 s.

      # An expiry that keeps moving is being renewed, however short the lifetime.
      - alert: BerthRenewalOverdue
        expr: |
          (
               min without (instance, pod) (berth_next_expiry_timestamp_seconds{kind!="token"}) - time() < 2 * 3600
            or min without (instance, pod) (berth_next_expiry_timestamp_seconds{kind="token"}) - time() < 48 * 3600
          )
          and
               min without (instance, pod) (berth_next_expiry_timestamp_seconds)
            == min without (instance, pod) (berth_next_expiry_timestamp_seconds offset 40m)
          or min without (instance, pod) (berth_next_expiry_timestamp_seconds) - time() < 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The next {{ $labels.kind }} to expire is close to it, and is not being renewed."

      - alert: BerthTeleportDown
        expr: max without (instance, pod, kind) (berth_watch_up{kind="teleport"}) == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: berth has lost Teleport, so nothing is issued or revoked, and kubeconfigs may not work.

      # NotFound and AlreadyExists are answers, not failures.
      - alert: BerthTeleportFailing
        expr: |
          sum without (instance, pod, method, code) (rate(berth_teleport_request_duration_seconds_count{code!~"Ok|NotFound|AlreadyExists"}[10m]))
          / sum without (instance, pod, method, code) (rate(berth_teleport_request_duration_seconds_count[10m]))
          > 0.25
          unless max without (instance, pod, kind) (berth_watch_up{kind="teleport"}) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over a quarter of berth's calls to Teleport fail.

      - alert: BerthAgentRolloutHalted
        expr: max without (instance, pod) (berth_agent_rollout_halted) == 1
        labels:
          severity: warning
        annotations:
          summary: A change to the agents has halted, because those that got it have not come back.

      - alert: BerthAgentStuck
        expr: max without (instance, pod) (berth_agent_stuck) == 1
        labels:
          severity: warning
        annotations:
          summary: "The agent of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} has not come back from a change."

      # A day leaves time for the rollout that follows a major upgrade of Teleport.
      - alert: BerthAgentsOutdated
        expr: max without (instance, pod) (berth_outdated_agents) > 0
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} agents are a major version behind, and Teleport's next major version will refuse them."

      - alert: BerthNoLeader
        expr: max without (instance, pod) (berth_leader) == 0 or absent(berth_leader)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No berth replica is leading, so nothing is issued or renewed.

      - alert: BerthWatchStale
        expr: time() - berth_watch_last_contact_timestamp_seconds > 5 * 60 or berth_watch_up{kind!="teleport"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "berth's watch on {{ $labels.kind }} is down or silent."
