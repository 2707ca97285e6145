# GKE admits a pod of this priority only where a quota covers it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: nodetend
  namespace: nodetend
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
