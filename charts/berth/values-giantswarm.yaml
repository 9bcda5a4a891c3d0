# For a Giant Swarm management cluster. Install the release in a namespace of its own.

# giantswarm/clustertest reads teleport-<cluster>-kubeconfig in this namespace and no other.
outputNamespace: giantswarm
createOutputNamespace: false

teleport:
  managementClusterNamespace: org-giantswarm

identity:
  tbot:
    image:
      repository: gsoci.azurecr.io/giantswarm/tbot-distroless
      tag: 18.4.0
