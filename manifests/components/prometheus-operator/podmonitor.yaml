apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nodetend
  namespace: nodetend
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodetend
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - {replacement: nodetend, targetLabel: job}
