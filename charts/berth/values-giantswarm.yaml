# The conventions of giantswarm/teleport-operator, for a Giant Swarm management cluster.
# Install the release in a namespace of its own.

# giantswarm/clustertest reads teleport-<cluster>-kubeconfig in this namespace and no other.
outputNamespace: giantswarm
createOutputNamespace: false
clusterNames: global

teleport:
  managementClusterNamespace: org-giantswarm

identity:
  tbot:
    enabled: true
    image:
      repository: gsoci.azurecr.io/giantswarm/tbot-distroless
      tag: 18.4.0

agent:
  join: token
  nodeToken: true
  roles: [kube, app]
