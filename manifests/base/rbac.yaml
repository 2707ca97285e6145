# The group nodetend:agents is for host services; see docs/host-service.md.
# RBAC cannot say "its own Node", so admission.yaml narrows every write granted here.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodetend
  namespace: nodetend
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodetend
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [nodetend.io], resources: [nodereports, nodehistories], verbs: [create, patch]}
  # For the probes: the Services that they try, and whether a policy may forbid that.
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes, kube-dns], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], resourceNames: [kubernetes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodetend
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodetend}
subjects:
  - {kind: ServiceAccount, name: nodetend, namespace: nodetend}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodetend:agents"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodetend
  namespace: nodetend
rules:
  # No delete: only an operator lifts a halt.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update]}
  # An agent that stops tells a rollout from its removal. In a Role, `namespaces` covers only its own.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodetend
  namespace: nodetend
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodetend}
subjects:
  - {kind: ServiceAccount, name: nodetend, namespace: nodetend}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodetend:agents"}
---
# Events about Nodes live in the namespace "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodetend-events
  namespace: default
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodetend-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodetend-events}
subjects:
  - {kind: ServiceAccount, name: nodetend, namespace: nodetend}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodetend:agents"}
