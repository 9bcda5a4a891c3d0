# A flag in a comment is the flag of `berth run` that the value sets. Empty strings leave it unset.

teleport:
  # Required. The proxy's public host:port. (--proxy-addr)
  proxyAddr: ""
  # Required. The Teleport cluster's name, as `tctl status` prints it.
  teleportClusterName: ""
  # Required. This cluster's name, such as hub. It begins each cluster's name in Teleport, and those of
  # berth's bots, so management clusters that share a Teleport need different ones. (--management-cluster)
  managementClusterName: ""
  # Where the management cluster's own Cluster is, which keeps its bare name. (--management-cluster-namespace)
  managementClusterNamespace: ""
  # Dial Auth at this host:port, not through the proxy. (--auth-addr)
  authAddr: ""
  # For a load balancer that routes by server name. (--teleport-sni)
  sni: ""
  # The deadline of each call. (--teleport-timeout)
  timeout: 10s
  # The lifetime of join tokens. (--token-ttl)
  tokenTTL: 720h

# Where kubeconfigs go. It is kept apart from the release's namespace, which holds the ledgers. (--output-namespace)
outputNamespace: cluster-access
# Create that namespace unless it exists. Uninstalling never deletes it.
createOutputNamespace: true
# `namespaced` gives each new Cluster a name in Teleport that no other cluster ever has. `global` leaves the
# namespace and the suffix out. A Cluster keeps the names that it was enrolled with. (--cluster-names)
clusterNames: namespaced

# RBAC subjects that may wait for and read the kubeconfig of every Cluster. For example:
#   - {kind: ServiceAccount, name: e2e, namespace: ci}
readers: []

# KubeconfigGrants, by which a team gets a kubeconfig in its own namespace. The limits hold for each namespace.
grants:
  # Give the rights of the ClusterRole <namespace>:<name>-tenant to whoever has `edit` or `admin`.
  # Otherwise bind it yourself, with a RoleBinding in each team's namespace.
  aggregateToEdit: true
  # From 1 to 1000. (--max-grants)
  maxPerNamespace: 100
  # Certificates that have not expired, locked or not, from 1 to 2000. (--max-grant-certificates)
  maxCertificates: 500
  # From 1 to 100. (--max-grant-joins)
  maxJoinsPerMinute: 30

credentials:
  # `direct` has Teleport issue each certificate; `tbot` copies them from a shared tbot. (--credentials)
  source: direct
  # The lifetime to ask Teleport for. (--kubeconfig-ttl)
  kubeconfigTTL: 24h
  # How long the lock on a revoked kubeconfig outlasts its certificate. (--lock-ttl)
  lockTTL: 720h
  # How long the shared tbot may take before it is restarted. (--tbot-restart-after)
  tbotRestartAfter: 30s
  # The longest between two requests that test a working kubeconfig. (--probe-interval)
  probeInterval: 10m

# berth joins Teleport by itself, as its own ServiceAccount. Setting `tbot.enabled`, `secretName` or `file`
# selects that identity instead. berth then has no levels but `default`, and cannot revoke a kubeconfig.
identity:
  # The name of berth's join token in Teleport. berth-<managementClusterName> if empty. (--join-token)
  joinToken: ""
  # Join with this ServiceAccount token, and not with the one that the chart projects. (--join-jwt-file)
  joinJWTFile: ""
  # The most joins in a minute, for all shards together. If null, it is 1000 over Teleport's JoinService,
  # and 100 over its HTTPS route. (--join-rate)
  joinRate: null
  # The levels that a grant may ask for besides `default`, each with the name of its join token. That name is
  # <joinToken>-<level> if empty. Set a level to null to take it away. (--access-level)
  accessLevels:
    viewer: ""
  # A Secret in the release's namespace whose key `identity` a tbot keeps fresh. With the chart's own tbot it
  # is identity-output if empty. (--identity-secret)
  secretName: ""
  # A file with that identity, which you mount with extraVolumes and extraVolumeMounts. (--identity-file)
  file: ""
  # A small tbot that writes the Secret.
  tbot:
    enabled: false
    # The name of its join token in Teleport. berth-<managementClusterName> if empty.
    joinToken: ""
    # No kubeconfig of the source `direct` outlives this. Teleport grants at most 24h.
    credentialTTL: 12h
    renewalInterval: 20m
    image:
      repository: public.ecr.aws/gravitational/tbot-distroless
      # 17.2.8 or later, and no newer major version than your Teleport.
      tag: 18.7.6
      digest: ""
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 64Mi}
      limits: {memory: 256Mi}

agent:
  # Who installs each Cluster's agent: `flux`, `caaph` (Cluster API's add-on provider for Helm), or `none`
  # if you do. `chart` and `values` need an installer. (--install-agent)
  install: none
  # How agents join: with a secret `token`, or with `kubernetes` by their ServiceAccount. `auto` chooses
  # `kubernetes` for a new Cluster where that is known to work, and otherwise `token`. (--agent-join)
  join: auto
  # Give each Cluster a token by which its machines can join as SSH nodes. (--node-token)
  nodeToken: false
  chart:
    # https:// or oci://. Teleport's own if empty. (--agent-chart-repo)
    repo: ""
    # With Flux, an existing HelmRepository in place of `repo`, as NAME in each Cluster's namespace or as
    # NAMESPACE/NAME. (--agent-chart-source)
    source: ""
    # With CAAPH, the Secret with the credentials for an oci:// `repo`, named in the same way. (--agent-chart-secret)
    secret: ""
    # `auto` follows the version that Teleport advertises for agents. Or give one exact version.
    # (--agent-chart-version)
    version: auto
  # The most agents that may be in the middle of a fleet-wide change, as a count or a share. (--agent-rollout)
  rollout: 10%
  # In the workload cluster. teleport-agent if empty. (--agent-namespace)
  namespace: ""
  # Values of the agent's chart for the whole fleet. They go into a ConfigMap as they are. (--agent-values)
  values: {}
  # The most that an agent's token may grant: `kube`, and any of `app`, `db`, `discovery` and `jamf`.
  # (--agent-roles)
  roles: [kube]
  # The agent of the Cluster prod is the HelmRelease or App prod-<app>. (--agent-app)
  app: teleport-kube-agent
  # The tag of the agents' image, in place of their chart's. (--teleport-version)
  teleportVersion: ""
  # `secret`, or `configmap` to put the join token among the agent's other values. (--agent-token-in)
  tokenIn: secret
  # Add berth's values to the agent's HelmRelease or App. Off if GitOps owns those lists. (--manage-references)
  manageReferences: true

export:
  # Any of `flux` and `argocd`. (--export)
  to: []
  # (--argocd-namespace)
  argocdNamespace: argocd

# Labels of a Cluster that go to its agent and its Argo CD export. Each is a key, or `prefix/*`. (--copy-label)
copyLabels: []

# Serve only Clusters whose label cluster.x-k8s.io/watch-filter has this value. (--watch-filter)
watchFilter: ""
# Values of the Clusters' label berth.dev/shard, such as [a, b]. Each gets a Deployment <name>-<shard>, which
# watches only its share of the fleet. A Cluster with none of these values is not served. (--shard, --shards)
shards: []
# Serve only namespaces that match this label selector. (--namespace-selector)
namespaceSelector: ""
# Take over from giantswarm/teleport-operator, which must be stopped. (--adopt)
adopt: false
# Print what would be done to the pods' logs, and change nothing. The pods then exit and never turn ready,
# so this is for a first install: in an upgrade the old pods go on working. (--dry-run)
dryRun: false

timing:
  # A safety net: changes arrive by watch. (--resync)
  resync: 10m
  # The longest that a silent watch goes unnoticed. (--watch-timeout)
  watchTimeout: 60s
  # The deadline of each call to the API server. (--request-timeout)
  requestTimeout: 10s
  # How long a standby waits for a leader that has died. (--lease-duration)
  leaseDuration: 12s

log:
  # `text` or `json`. (--log-format)
  format: json
  # (--log-level)
  level: info

ports:
  # (--metrics-bind-address)
  metrics: 8080
  # (--health-probe-bind-address)
  probes: 8081

image:
  # Build it with scripts/build-image, and push it where your nodes can pull it.
  repository: berth
  # The chart's appVersion if empty.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For each shard, if there are any. One leads; the others keep warm caches.
replicas: 2
# A replica takes about 20Mi, and 14Ki for each Cluster.
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 256Mi}
podDisruptionBudget:
  enabled: true
# Replaces the default, which prefers different nodes and zones for each shard's replicas. For your own to
# count each shard apart, give them `matchLabelKeys: [berth.dev/shard]`.
topologySpreadConstraints: []
revisionHistoryLimit: 10

# An upgrade from 0.2.0 fails if a new default would take something away from running clusters. Set this to
# 0.3.0 to take those defaults all the same. Set it from the start under Argo CD, where the chart cannot see
# which version is installed.
acceptDefaultsOf: ""

# For `condition: berth.enabled` in a chart that depends on this one.
enabled: true
# In the names of objects, these replace the chart's name, the whole name, and the release's namespace.
nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
# On every object and pod but the CRD, and never in a selector.
commonLabels: {}
commonAnnotations: {}

# berth's own, which its join tokens in Teleport must admit.
serviceAccount:
  create: true
  # The Deployment's name, less any shard's, if empty.
  name: ""
  # For other pods that use the account. berth's always get its token.
  automount: true
  labels: {}
  annotations: {}
rbac:
  # Off if you make the roles and bindings yourself.
  create: true

# These apply to the pods of both berth and its tbot.
imagePullSecrets: []
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# Laid over the containers' own: no privilege escalation, no capabilities and a read-only root.
securityContext: {}
# For HTTPS_PROXY, SSL_CERT_FILE and the like.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

networkPolicy:
  enabled: false
  # The peers that may scrape metrics. Anyone if empty.
  metricsFrom: []
  # DNS and the ports of teleport.proxyAddr and teleport.authAddr are always open.
  apiServerPorts: [443, 6443]
  # A proxy without TLS routing serves tunnels and Kubernetes on ports of their own.
  teleportPorts: [3024, 3026]
  extraEgress: []

# The first two need the Prometheus operator's CRDs.
monitoring:
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    # Where your responders can read docs/monitoring.md. Each alert links to its own section.
    runbookURL: ""
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
    annotations: {}
