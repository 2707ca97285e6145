apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodetend
  namespace: nodetend
  labels:
    app.kubernetes.io/name: nodetend
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodetend
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodetend
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "20260"
    spec:
      serviceAccountName: nodetend
      hostNetwork: true
      hostPID: true
      # The API is reached by address, so cluster DNS may be down.
      dnsPolicy: Default
      enableServiceLinks: false
      # Under DiskPressure the kubelet evicts or rejects every pod of lower priority.
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: nodetend
          image: nodetend:0.2.0
          imagePullPolicy: IfNotPresent
          args: [run]
          # As variables, so that `kubectl exec … /nodetend check` has them too.
          env:
            - {name: NODETEND_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODETEND_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: NODETEND_HOST_ROOT, value: /host}
            - {name: NODETEND_CONFIG, value: /etc/nodetend/config.yaml}
            - {name: NODETEND_LOG_FORMAT, value: json}
          ports:
            - {name: metrics, containerPort: 20260}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            # A kubelet that is asked its version runs inside these limits too.
            limits: {cpu: "1", memory: 128Mi}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            - {name: config, mountPath: /etc/nodetend, readOnly: true}
      volumes:
        - name: host
          hostPath: {path: /}
        - name: config
          configMap: {name: nodetend}
