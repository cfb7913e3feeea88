# Stand-ins for KEDA's definitions, with only the fields that the chart sets. Any other field is refused.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: scaledobjects.keda.sh}
spec:
  group: keda.sh
  scope: Namespaced
  names: {kind: ScaledObject, plural: scaledobjects}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [scaleTargetRef, triggers]
              properties:
                scaleTargetRef: &reference
                  type: object
                  required: [name]
                  properties: {name: {type: string}}
                minReplicaCount: {type: integer}
                maxReplicaCount: {type: integer}
                pollingInterval: {type: integer}
                cooldownPeriod: {type: integer}
                advanced:
                  type: object
                  properties:
                    horizontalPodAutoscalerConfig:
                      type: object
                      properties:
                        behavior:
                          type: object
                          properties:
                            scaleDown:
                              type: object
                              properties: {stabilizationWindowSeconds: {type: integer}}
                    scalingModifiers:
                      type: object
                      properties: {formula: {type: string}, target: {type: string}, metricType: {type: string}}
                triggers:
                  type: array
                  items:
                    type: object
                    required: [type, metadata]
                    properties:
                      type: {type: string}
                      name: {type: string}
                      metricType: {type: string}
                      authenticationRef: *reference
                      metadata: {type: object, additionalProperties: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: triggerauthentications.keda.sh}
spec:
  group: keda.sh
  scope: Namespaced
  names: {kind: TriggerAuthentication, plural: triggerauthentications}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                secretTargetRef:
                  type: array
                  items:
                    type: object
                    required: [parameter, name, key]
                    properties: {parameter: {type: string}, name: {type: string}, key: {type: string}}
