# Confines each agent to its own Node, and keeps it from granting itself a permission. Needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodetend
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
      - {apiGroups: [nodetend.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [nodereports, nodehistories]}
  matchConditions:
    - name: is-an-agent
      expression: >-
        request.userInfo.username == 'system:serviceaccount:nodetend:nodetend' || 'nodetend:agents' in request.userInfo.groups
  variables:
    # The conditions of your own monitors; see docs/node-problem-detector.md. Overlays count on this being first.
    - {name: yourConditions, expression: "[]"}
    # With those of the files that node-problem-detector ships. Never the kubelet's, whatever the list says.
    - name: monitorConditions
      expression: >-
        (['KernelDeadlock', 'ReadonlyFilesystem', 'XfsShutdown', 'CperHardwareErrorFatal', 'DiskBadBlock', 'NTPProblem',
        'CorruptDockerOverlay2', 'FrequentUnregisterNetDevice', 'FrequentKubeletRestart', 'FrequentDockerRestart',
        'FrequentContainerdRestart', 'KubeletUnhealthy', 'ContainerRuntimeUnhealthy'] + variables.yourConditions)
        .filter(t, !(t in ['Ready', 'MemoryPressure', 'DiskPressure', 'PIDPressure', 'NetworkUnavailable']))
    # A pod's token names its Node. A host service's user is nodetend:node:NAME.
    - name: own
      expression: >-
        request.userInfo.username.startsWith('nodetend:node:') ? request.userInfo.username.substring(14) :
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - {name: node, expression: "request.resource.resource == 'nodes'"}
    - {name: new, expression: "dyn(object)"}
    - {name: old, expression: "dyn(oldObject)"}
    - {name: newNotes, expression: "variables.new.metadata.?annotations.orValue({})"}
    - {name: oldNotes, expression: "variables.old.metadata.?annotations.orValue({})"}
    - {name: newTaints, expression: "variables.new.spec.?taints.orValue([])"}
    - {name: oldTaints, expression: "variables.old.spec.?taints.orValue([])"}
    - {name: writable, expression: "['nodetend.io/report', 'nodetend.io/cordoned', 'ops.nodetend.io/conditions']"}
    - {name: newListed, expression: "variables.newNotes[?'ops.nodetend.io/conditions'].orValue('').split(',')"}
    - {name: oldListed, expression: "variables.oldNotes[?'ops.nodetend.io/conditions'].orValue('').split(',')"}
    - name: newOthers
      expression: >-
        variables.new.status.?conditions.orValue([]).filter(c, !c.type.startsWith('Nodetend') && !(c.type in variables.monitorConditions))
    - name: oldOthers
      expression: >-
        variables.old.status.?conditions.orValue([]).filter(c, !c.type.startsWith('Nodetend') && !(c.type in variables.monitorConditions))
    - name: spendable
      expression: "['nodetend.io/approve', 'ops.nodetend.io/approved-by', 'ops.nodetend.io/request', 'ops.nodetend.io/requested-by']"
    # An allow-list, so that a field that a later Kubernetes adds is refused too. The API server itself sets the last three of metadata.
    - name: mutableFields
      expression: >-
        {'metadata': ['annotations', 'resourceVersion', 'generation', 'managedFields'],
        'spec': ['unschedulable', 'taints'], 'status': ['conditions']}
    # The sections of the Node in which any other field was added, changed or removed.
    - name: tampered
      expression: >-
        variables.mutableFields.filter(s, [variables.new, variables.old].exists(o, o[?s].orValue({}).exists(k,
        !(k in variables.mutableFields[s]) && variables.new[?s][?k] != variables.old[?s][?k])))
  validations:
    - expression: "variables.own != ''"
      message: these credentials are not bound to a Node
    - expression: "!variables.node || request.name == variables.own"
      message: an agent may write only its own Node
    - expression: >-
        !variables.node ||
        variables.newNotes.all(k, k in variables.writable || k in variables.oldNotes && variables.oldNotes[k] == variables.newNotes[k]) &&
        variables.oldNotes.all(k, k in variables.writable || k in variables.newNotes || k.lowerAscii() in variables.spendable)
      message: an agent may write only its own annotations, and remove an approval or a request that it spends
    - expression: "!variables.node || variables.tampered.all(s, s == 'status')"
      message: an agent may not change a Node's labels, owners or spec, apart from its cordon and nodetend's taint
    - expression: >-
        !variables.node ||
        variables.newTaints.filter(t, t.key != 'nodetend.io/problem') == variables.oldTaints.filter(t, t.key != 'nodetend.io/problem')
      message: an agent may change no taint but nodetend.io/problem
    - expression: >-
        !variables.node || variables.newTaints.all(t, t in variables.oldTaints ||
        t.effect == 'NoSchedule' && variables.old.metadata.?labels.orValue({}).exists(k, k.lowerAscii() == 'nodetend.io/policy'))
      message: an agent may taint only with NoSchedule, and only a Node that has a policy
    - expression: >-
        !variables.node || !variables.old.spec.?unschedulable.orValue(false) || 'nodetend.io/cordoned' in variables.oldNotes ||
        variables.new.spec.?unschedulable.orValue(false) && !('nodetend.io/cordoned' in variables.newNotes)
      message: an agent may not lift or adopt someone else's cordon
    - expression: >-
        !variables.node || size(variables.tampered) == 0 &&
        variables.newOthers == variables.oldOthers.filter(c, !(c.type in variables.oldListed) ||
        c.type in ['Ready', 'MemoryPressure', 'DiskPressure', 'PIDPressure', 'NetworkUnavailable'] ||
        variables.newOthers.exists(n, n.type == c.type))
      message: an agent may change only its own conditions
    # What it has listed it may remove, also once the type is no longer allowed.
    - expression: "!variables.node || variables.newListed.all(t, t == '' || t in variables.monitorConditions || t in variables.oldListed)"
      message: an agent may list as its own only the conditions that this policy allows
    - expression: >-
        request.resource.resource != 'events' ||
        variables.new.involvedObject.kind == 'Node' && variables.new.involvedObject.name == variables.own
      message: an agent may raise Events only about its own Node
    - expression: >-
        request.resource.resource != 'leases' || variables.new.spec.?holderIdentity.orValue('') == variables.own ||
        oldObject != null && variables.old.spec.?holderIdentity.orValue('') == variables.own &&
        variables.new.spec.?holderIdentity.orValue('') == ''
      message: an agent may hold a Lease only in its own name, and release only its own
    - expression: >-
        request.resource.group != 'nodetend.io' ||
        variables.new.metadata.name == variables.own && size(variables.new.metadata.?finalizers.orValue([])) == 0 &&
        variables.new.metadata.?ownerReferences.orValue([]).all(o, o.kind == 'Node' && o.name == variables.own)
      message: an agent may store only its own Node's report and history
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodetend
spec:
  policyName: nodetend
  validationActions: [Deny]
---
# Makes the name beside an approval or a request that of the user who wrote it. It sees only Nodes that have such a name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodetend-signatures
spec:
  # No fault of this policy may keep anyone from writing a Node.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: is-signed
      expression: >-
        has(object.metadata.annotations) &&
        ('ops.nodetend.io/approved-by' in object.metadata.annotations || 'ops.nodetend.io/requested-by' in object.metadata.annotations)
  validations:
    - expression: >-
        ['ops.nodetend.io/approved-by', 'ops.nodetend.io/requested-by'].all(k,
        !(k in object.metadata.annotations) || object.metadata.annotations[k] == request.userInfo.username ||
        object.metadata.annotations[k] == oldObject.metadata.?annotations[?k].orValue(''))
      message: an approval or a request can be signed only with your own user name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodetend-signatures
spec:
  policyName: nodetend-signatures
  validationActions: [Deny]
