{{- $image := required "Set `image` to one that you have built from deploy/Dockerfile." .Values.image }}
{{- $own := dict "metrics_port" 9466 "metrics_ip" "" "admin_token_file" "/etc/gpufrac/token/token" }}
{{- $config := dict "Broker" (merge $own .Values.broker) | toJson }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace "gpufrac-admin" }}
apiVersion: v1
kind: ConfigMap
metadata: {name: gpufrac, namespace: {{ .Release.Namespace }}}
data:
  broker.json: {{ $config | quote }}
---
apiVersion: v1
kind: Secret
metadata: {name: gpufrac-admin, namespace: {{ .Release.Namespace }}}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $earlier | quote }}
---
# Its name resolves to every broker, for the admin's page and for Prometheus.
apiVersion: v1
kind: Service
metadata: {name: gpufrac-nodes, namespace: {{ .Release.Namespace }}}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: gpufrac-node}
  ports: [{name: metrics, port: 9466}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: gpufrac-node, namespace: {{ .Release.Namespace }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpufrac-node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpufrac-node}
      annotations: {gpufrac.io/config: {{ $config | sha256sum | quote }}}
    spec:
      serviceAccountName: gpufrac-node
      priorityClassName: system-node-critical
      # NVML and the checkpoint calls know processes by the host's pids.
      hostPID: true
      # For a move that is in hand.
      terminationGracePeriodSeconds: 300
      runtimeClassName: {{ .Values.runtimeClassName | default nil | toJson }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: broker
          image: {{ $image | quote }}
          command: [gpufrac, broker, --config=/etc/gpufrac/config/broker.json, --Broker.node_name=$(NODE)]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          ports: [{name: metrics, containerPort: 9466}]
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          # To open every GPU, and checkpoint other users' processes.
          securityContext: {privileged: true}
          # The first two are at the host's own paths, which CDI specs name.
          volumeMounts:
            - {name: socket, mountPath: /run/gpufrac}
            - {name: state, mountPath: /var/lib/gpufrac}
            - {name: config, mountPath: /etc/gpufrac/config, readOnly: true}
            - {name: token, mountPath: /etc/gpufrac/token, readOnly: true}
        - name: driver
          image: {{ $image | quote }}
          command:
            - gpufrac
            - kubernetes
            - driver
            - --node=$(NODE)
            - {{ print "--kubelet-dir=" .Values.kubeletDir | quote }}
            - {{ print "--libraries=" .Values.libraries | quote }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources: {requests: {cpu: 20m, memory: 128Mi}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/gpufrac, readOnly: true}
            - {name: plugins, mountPath: {{ print .Values.kubeletDir "/plugins_registry" | quote }}}
            - {name: cdi, mountPath: /var/run/cdi}
      volumes:
        - {name: socket, hostPath: {path: /run/gpufrac, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/gpufrac, type: DirectoryOrCreate}}
        - {name: plugins, hostPath: {path: {{ print .Values.kubeletDir "/plugins_registry" | quote }}, type: Directory}}
        - {name: cdi, hostPath: {path: {{ .Values.cdiDir | quote }}, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: gpufrac}}
        - {name: token, secret: {secretName: gpufrac-admin}}
