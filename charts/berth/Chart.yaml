apiVersion: v2
name: berth
description: Gives every Cluster API cluster a Teleport kubeconfig Secret, the moment it can have one
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
keywords: [cluster-api, teleport, kubeconfig, operator]
annotations:
  artifacthub.io/license: Apache-2.0
