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
          description: A guaranteed part of a GPU. A pod uses the ResourceClaim of the same name.
          required: [spec]
          properties:
            spec:
              type: object
              required: [request]
              properties:
                # With no type, so that 0.25, "25%" and 10Gi can all be written as they are.
                request:
                  description: The memory that is guaranteed, as 0.25, 25% or 10Gi; or 2 for two whole GPUs.
                  x-kubernetes-preserve-unknown-fields: true
                limit:
                  description: What it may grow to while there is room. By default, the request.
                  x-kubernetes-preserve-unknown-fields: true
                compute:
                  description: The part of the GPU's time that is guaranteed, up to its part of the memory.
                  x-kubernetes-preserve-unknown-fields: true
                computeLimit:
                  description: The most of the GPU's time that it may take.
                  x-kubernetes-preserve-unknown-fields: true
                priority: {type: integer, description: "For GPU time, up to the broker's quota."}
                model: {type: string, description: "Words of the GPU's name, such as a100."}
                idleAfter: {type: number, minimum: 0, description: "Seconds, up to the broker's."}
                maxKeep: {type: number, minimum: 0, description: "Seconds, up to the broker's."}
            status:
              type: object
              properties:
                phase: {type: string, enum: [Pending, Refused, Allocated]}
                message: {type: string}
                node: {type: string}
                claim: {type: string, description: Its id on that node.}
                gpu: {type: string}
                state: {type: string, description: "active, idle, parking, parked, resuming or lost."}
                guarantee: {type: string}
                used: {type: string}
                parked: {type: string, description: What is in host RAM.}
