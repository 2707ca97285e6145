# values.schema.json refuses any other key. A value that is left empty keeps what base/daemonset.yaml has.

# A released chart has the release's image here. With a checkout, name the one that you pushed. Either a whole name, or the parts:
#   image: {repository: registry.example.com/nodetend, tag: 0.2.0, pullPolicy: IfNotPresent}
image:
imagePullSecrets: []

# The content of config.yaml; see docs/configuration.md. Unless it has `policies`, those of base/config.yaml are added.
config: {}
# Runs `nodetend validate` on that config in a Job, before anything is installed or changed.
validateConfig: true
# Reports and plans as usual, but starts no repair.
dryRun: false
# Lets agents cordon and evict. Without it such plans are withheld.
drain: false
# Lets agents set nodetend's taint on Nodes whose policy asks for it.
taint: false
# Lets custom checks and monitors run programs. Whoever can edit the config can then run code as root on every node.
allowPrograms: false
# The condition types of your own node-problem-detector monitors. Those of the files that it ships are allowed already.
monitorConditions: []

# Added to the agent's own.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Merged over the DaemonSet's own.
resources: {}
nodeSelector: {}

# These take the place of the DaemonSet's own, which tolerates every taint and is system-node-critical.
# nodetend's own taint is always tolerated.
tolerations:
affinity: {}
priorityClassName: ""
updateStrategy: {}

# On every object.
commonLabels: {}
daemonsetAnnotations: {}
podLabels: {}
podAnnotations: {}

# Short for podMonitor.enabled and prometheusRule.enabled.
prometheusOperator: false
podMonitor:
  enabled: false
  # Such as `release: kube-prometheus-stack`, by which a Prometheus selects it.
  labels: {}
  interval: ""
prometheusRule:
  enabled: false
  labels: {}
# The dashboard as a ConfigMap, for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}
  # Empty means that of the release.
  namespace: ""

# Without these, GKE and OpenShift start no agent. Elsewhere they do nothing.
gkeQuota: true
openShiftScc: true
