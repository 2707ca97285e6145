# OpenShift admits a privileged pod only if its service account may use this SecurityContextConstraints object.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodetend-privileged
  namespace: nodetend
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodetend-privileged
  namespace: nodetend
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodetend-privileged}
subjects:
  - {kind: ServiceAccount, name: nodetend, namespace: nodetend}
