apiVersion: v1
kind: Namespace
metadata:
  name: nodetend
  labels:
    # By this `nodetend uninstall` knows that the namespace came with nodetend.
    app.kubernetes.io/name: nodetend
    pod-security.kubernetes.io/enforce: privileged
