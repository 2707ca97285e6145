# This directory is also the Helm chart. Its templates read the plain manifests, so the two cannot drift apart.
apiVersion: v2
name: nodetend
description: Finds the Kubernetes node faults that Kubernetes reports badly, and repairs them when the Node allows
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
