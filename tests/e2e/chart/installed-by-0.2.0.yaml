# What Helm stored for the release berth when the chart 0.2.0 was installed with its three required values.
# The first document is `helm get values --all`, and the others are `helm get manifest`. Never edit this file
# to make a test pass.
adopt: false
affinity: {}
agent:
  app: teleport-kube-agent
  chart:
    repo: ""
    version: ""
  install: none
  join: token
  manageReferences: true
  namespace: ""
  nodeToken: true
  roles: []
  teleportVersion: ""
  tokenIn: secret
  values: {}
clusterNames: ""
commonAnnotations: {}
commonLabels: {}
copyLabels: []
createOutputNamespace: true
credentials:
  kubeconfigTTL: 24h
  probeInterval: 10m
  source: direct
  tbotRestartAfter: 30s
dryRun: false
enabled: true
export:
  argocdNamespace: argocd
  to: []
extraEnv: []
extraVolumeMounts: []
extraVolumes: []
fullnameOverride: ""
grants:
  aggregateToEdit: true
  maxCertificates: 500
  maxJoinsPerMinute: 30
  maxPerNamespace: 100
identity:
  accessLevels: {}
  file: ""
  joinJWTFile: ""
  joinToken: ""
  secretName: identity-output
  tbot:
    credentialTTL: 12h
    enabled: true
    image:
      digest: ""
      pullPolicy: IfNotPresent
      repository: public.ecr.aws/gravitational/tbot-distroless
      tag: 18.7.6
    joinToken: berth
    renewalInterval: 20m
    resources:
      limits:
        memory: 256Mi
      requests:
        cpu: 10m
        memory: 64Mi
image:
  digest: ""
  pullPolicy: IfNotPresent
  repository: berth
  tag: ""
imagePullSecrets: []
log:
  format: json
  level: info
monitoring:
  dashboard:
    annotations: {}
    enabled: false
    labels:
      grafana_dashboard: "1"
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    runbookURL: ""
nameOverride: ""
namespaceOverride: ""
namespaceSelector: ""
networkPolicy:
  apiServerPorts:
  - 443
  - 6443
  enabled: false
  extraEgress: []
  metricsFrom: []
nodeSelector: {}
outputNamespace: cluster-access
podAnnotations: {}
podDisruptionBudget:
  enabled: true
podLabels: {}
podSecurityContext:
  runAsGroup: 65532
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile:
    type: RuntimeDefault
ports:
  metrics: 8080
  probes: 8081
priorityClassName: ""
rbac:
  create: true
readers: []
replicas: 2
resources:
  limits:
    memory: 256Mi
  requests:
    cpu: 20m
    memory: 64Mi
revisionHistoryLimit: 10
securityContext: {}
serviceAccount:
  annotations: {}
  automount: true
  create: true
  labels: {}
  name: ""
shards: []
teleport:
  authAddr: ""
  managementClusterName: hub
  managementClusterNamespace: ""
  proxyAddr: teleport.example.com:443
  sni: ""
  teleportClusterName: example
  timeout: 10s
  tokenTTL: 720h
timing:
  leaseDuration: 12s
  requestTimeout: 10s
  resync: 10m
  watchTimeout: 60s
tolerations: []
topologySpreadConstraints: []
watchFilter: ""
---
apiVersion: v1
kind: Namespace
metadata:
  name: "cluster-access"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
  annotations:
    helm.sh/resource-policy: keep

---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "berth"
  namespace: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: operator

---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "berth"
  namespace: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0

---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "berth-tbot"
  namespace: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "berth-tbot"
  namespace: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
data:
  tbot.yaml: |
    version: v2
    proxy_server: "teleport.example.com:443"
    onboarding:
      join_method: kubernetes
      token: "berth"
    storage:
      type: memory
    credential_ttl: "12h"
    renewal_interval: "20m"
    diag_addr: ":3001"
    outputs:
      - type: identity
        # Lets berth have certificates issued that are pinned to one cluster each.
        allow_reissue: true
        ssh_config: "off"
        destination:
          type: kubernetes_secret
          name: "identity-output"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "berth:berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [berth.dev]
    resources: [clusteraccesses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [berth.dev]
    resources: [kubeconfiggrants]
    verbs: [get, list, watch]
  - apiGroups: [berth.dev]
    resources: [clusteraccesses/status, kubeconfiggrants/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get, list, watch, patch]
  - apiGroups: [application.giantswarm.io]
    resources: [apps]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "berth:berth-reader"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [berth.dev]
    resources: [clusteraccesses]
    verbs: [get, list, watch]

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "berth:berth-tenant"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [berth.dev]
    resources: [kubeconfiggrants]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [berth.dev]
    resources: [clusteraccesses]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "berth:berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "berth:berth"
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "berth"
  namespace: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "berth:berth-reader"
  namespace: "cluster-access"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "berth-tbot"
  namespace: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["identity-output"]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "berth"
  namespace: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "berth"
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth

---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "berth-tbot"
  namespace: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "berth-tbot"
subjects:
  - kind: ServiceAccount
    name: berth-tbot
    namespace: berth
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth"
  namespace: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
spec:
  replicas: 2
  revisionHistoryLimit: 10
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/instance: berth
        app.kubernetes.io/name: berth
    spec:
      serviceAccountName: "berth"
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth
              app.kubernetes.io/instance: "berth"
              app.kubernetes.io/component: operator
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: berth
              app.kubernetes.io/instance: "berth"
              app.kubernetes.io/component: operator
      containers:
        - name: berth
          image: "berth:0.2.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 20m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args:
            - run
            - "--adopt=false"
            - "--agent-app=teleport-kube-agent"
            - "--agent-token-in=secret"
            - "--argocd-namespace=argocd"
            - "--credentials=direct"
            - "--dry-run=false"
            - "--health-probe-bind-address=:8081"
            - "--identity-secret=identity-output"
            - "--kubeconfig-ttl=24h"
            - "--leader-elect=true"
            - "--lease-duration=12s"
            - "--log-format=json"
            - "--log-level=info"
            - "--manage-references=true"
            - "--management-cluster=hub"
            - "--metrics-bind-address=:8080"
            - "--namespace=berth"
            - "--output-namespace=cluster-access"
            - "--probe-interval=10m"
            - "--proxy-addr=teleport.example.com:443"
            - "--request-timeout=10s"
            - "--resync=10m"
            - "--tbot-restart-after=30s"
            - "--teleport-timeout=10s"
            - "--token-ttl=720h"
            - "--watch-timeout=60s"
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5

---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "berth-tbot"
  namespace: "berth"
  labels:
    app.kubernetes.io/instance: berth
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.2.0
    helm.sh/chart: berth-0.2.0
spec:
  replicas: 1
  revisionHistoryLimit: 10
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/component: tbot
      app.kubernetes.io/instance: berth
      app.kubernetes.io/name: berth
  template:
    metadata:
      labels:
        app.kubernetes.io/component: tbot
        app.kubernetes.io/instance: berth
        app.kubernetes.io/name: berth
      annotations:
        checksum/config: c26e004a1a5c50088175c42994449ce764ff4b2e222afbc37fcac9db39932594
    spec:
      serviceAccountName: "berth-tbot"
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tbot
          image: "public.ecr.aws/gravitational/tbot-distroless:18.7.6"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args: [start, -c, /config/tbot.yaml]
          env:
            - {name: POD_NAMESPACE, value: "berth"}
            - {name: KUBERNETES_TOKEN_PATH, value: /var/run/secrets/teleport/token}
          ports:
            - {name: diagnostics, containerPort: 3001}
          startupProbe:
            httpGet: {path: /livez, port: diagnostics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: diagnostics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: diagnostics}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: join-token, mountPath: /var/run/secrets/teleport, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: "berth-tbot"
        - name: join-token
          projected:
            sources:
              - serviceAccountToken:
                  path: token
                  audience: "example"
                  expirationSeconds: 600
