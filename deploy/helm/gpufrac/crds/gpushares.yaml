apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpushares.gpufrac.io
spec:
  group: gpufrac.io
  scope: Namespaced
  names: {kind: GPUShare, plural: gpushares, singular: gpushare}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Request, type: string, jsonPath: .spec.request}
        - {name: Limit, type: string, jsonPath: .spec.limit}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Node, type: string, jsonPath: .status.node}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Parked, type: string, jsonPath: .status.parked}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          type: object
          description: A guaranteed part of a GPU. To use it, a pod names the ResourceClaim that has the same name.
          required: [spec]
          properties:
            spec:
              type: object
              required: [request]
              properties:
                # With no type, so that 0.25, "25%" and 10Gi can all be written as they are.
                request:
                  description: The guaranteed GPU memory, as a fraction (0.25 or 25%), a size (10Gi) or a number of whole GPUs (2).
                  x-kubernetes-preserve-unknown-fields: true
                limit:
                  description: The most GPU memory that the pod may use while there is room. The default is the request.
                  x-kubernetes-preserve-unknown-fields: true
                compute:
                  description: The guaranteed fraction of the GPU's compute time. It can be at most the share's fraction of the memory. By default none is guaranteed.
                  x-kubernetes-preserve-unknown-fields: true
                computeLimit:
                  description: The largest fraction of the GPU's compute time that the pod may use. The default is 1.
                  x-kubernetes-preserve-unknown-fields: true
                priority: {type: integer, description: "A higher priority gets compute time first. The broker's quota sets the maximum. The default is 0."}
                model: {type: string, description: "Use only GPUs whose name has these words, such as a100. By default any will do."}
                idleAfter:
                  type: number
                  minimum: 0
                  description: The seconds without GPU work after which the memory may be lent. The default and maximum is the broker's idle_after.
                maxKeep:
                  type: number
                  minimum: 0
                  description: The most seconds for which the user can keep idle memory from being lent. The default and maximum is the broker's max_keep.
            status:
              type: object
              properties:
                phase: {type: string, enum: [Pending, Refused, Allocated]}
                message: {type: string}
                node: {type: string}
                claim: {type: string, description: The share's id on that node.}
                gpu: {type: string}
                state: {type: string, description: "One of active, idle, parking, parked, resuming or lost."}
                guarantee: {type: string}
                used: {type: string}
                parked: {type: string, description: The memory that is parked in host RAM.}
