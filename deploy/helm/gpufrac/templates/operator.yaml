apiVersion: apps/v1
kind: Deployment
metadata: {name: gpufrac-operator, namespace: {{ .Release.Namespace }}}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: gpufrac-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpufrac-operator}
    spec:
      serviceAccountName: gpufrac-operator
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: operator
          image: {{ .Values.image | quote }}
          command: [gpufrac, kubernetes, operator]
          resources: {requests: {cpu: 20m, memory: 128Mi}}
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
