version: 2

# The cooldown leaves a week in which a broken or hijacked version can be withdrawn. It does not
# delay security updates.
updates:
  - package-ecosystem: cargo
    directory: /
    schedule:
      interval: weekly
    cooldown:
      default-days: 7
    groups:
      # Each of these families compiles only when its crates move together.
      kubernetes:
        patterns: [kube, "kube-*", k8s-openapi]
      grpc:
        patterns: [prost, "prost-*", protox, tonic, "tonic-*"]
      others:
        patterns: ["*"]
        exclude-patterns: [kube, "kube-*", k8s-openapi, prost, "prost-*", protox, tonic, "tonic-*"]
        update-types: [minor, patch]

  - package-ecosystem: github-actions
    directory: /
    schedule:
      interval: weekly
    cooldown:
      default-days: 7
    groups:
      actions:
        patterns: ["*"]
