roles: kube
proxyAddr: ""
kubeClusterName: ""
labels: {}

authToken: ""
joinParams:
  method: token
  tokenName: ""
joinTokenSecret:
  create: true
  name: teleport-kube-agent-join-token
secretName: ""
teleportClusterName: ""
serviceAccount:
  create: true
  name: ""
roleName: ""
roleBindingName: ""
tolerations: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

apps: []
appResources: []
databases: []
databaseResources: []
awsDatabases: []
azureDatabases: []
jamfApiEndpoint: ""
jamfClientId: ""

enterprise: false
image: teleport-distroless
enterpriseImage: teleport-ent-distroless
teleportVersionOverride: ""
highAvailability:
  replicaCount: 1
resources: {}
