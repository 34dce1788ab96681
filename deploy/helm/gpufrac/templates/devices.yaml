apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpufrac.io}
spec:
  selectors:
    - cel: {expression: 'device.driver == "gpufrac.io"'}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: gpufrac-borrower}
value: -10
preemptionPolicy: Never
description: For pods that borrow idle GPU memory.
{{- range $namespace := prepend .Values.loanNamespaces .Release.Namespace | uniq }}
---
# It takes none of a GPU's capacity, and only brings the device, the gate and the socket.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpufrac-loan, namespace: {{ $namespace | quote }}}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpufrac.io
            capacity: {requests: {memory: "0"}}
{{- end }}
