# Roles for people at a workstation. Nobody has them until you bind them; see docs/on-call.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodetend-viewer
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods, events, persistentvolumeclaims], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [nodetend.io], resources: [nodereports, nodehistories], verbs: [get, list]}
---
# In addition to the viewer's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodetend-operator
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodetend-resumer
  namespace: nodetend
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [delete]}
