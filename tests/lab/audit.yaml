# Only the agents' requests: tests count them.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
  - {level: Metadata, userGroups: ["system:serviceaccounts:nodetend", "nodetend:agents"]}
  - {level: None}
