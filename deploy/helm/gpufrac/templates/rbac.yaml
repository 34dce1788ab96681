{{- range $part := list "node" "operator" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpufrac-{{ $part }}, namespace: {{ $.Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpufrac-{{ $part }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpufrac-{{ $part }}}
subjects: [{kind: ServiceAccount, name: gpufrac-{{ $part }}, namespace: {{ $.Release.Namespace }}}]
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpufrac-node}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, create, delete]}
  - {apiGroups: [gpufrac.io], resources: [gpushares/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpufrac-operator}
rules:
  - {apiGroups: [gpufrac.io], resources: [gpushares], verbs: [list, watch]}
  - {apiGroups: [gpufrac.io], resources: [gpushares/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch, create, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
---
# RBAC cannot say "its own node".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gpufrac-own-node}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, DELETE], resources: [resourceslices]}
  matchConditions:
    - name: from-a-node
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:gpufrac-node"
  variables:
    - {name: it, expression: "object != null ? object : oldObject"}
    - {name: own, expression: 'request.userInfo.extra[?"authentication.kubernetes.io/node-name"][0].orValue("")'}
  validations:
    - expression: >-
        request.resource.resource == "nodes" ? request.name == variables.own :
        variables.it.spec.?nodeName.orValue("-") == variables.own && variables.it.spec.driver == "gpufrac.io"
      message: A gpufrac driver may write only of its own node.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gpufrac-own-node}
spec: {policyName: gpufrac-own-node, validationActions: [Deny]}
{{- with .Values.hubServiceAccount }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gpufrac-hub, namespace: {{ $.Release.Namespace }}}
rules:
  - {apiGroups: [gpufrac.io], resources: [gpushares], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gpufrac-hub, namespace: {{ $.Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpufrac-hub}
subjects: [{kind: ServiceAccount, name: {{ quote . }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
