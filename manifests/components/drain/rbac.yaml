# An Eviction names no Node, so no policy can confine this right: with it, any agent can evict any pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodetend-drain
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # To show that each evicted pod will be replaced, and that the replacement has a destination.
  - {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets], verbs: [get]}
  - {apiGroups: [""], resources: [replicationcontrollers, persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodetend-drain
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodetend-drain}
subjects:
  - {kind: ServiceAccount, name: nodetend, namespace: nodetend}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodetend:agents"}
