# The admission policy confines this to the agent's own Node, and there to nodetend's taint and cordon.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodetend-taint
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodetend-taint
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodetend-taint}
subjects:
  - {kind: ServiceAccount, name: nodetend, namespace: nodetend}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodetend:agents"}
