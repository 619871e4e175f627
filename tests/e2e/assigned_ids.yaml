apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: securitycontextconstraints.security.openshift.io}
spec:
  group: security.openshift.io
  scope: Cluster
  names: {kind: SecurityContextConstraints, plural: securitycontextconstraints}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: assigns-ids}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {assigns-ids: "true"}}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  reinvocationPolicy: Never
  mutations:
  # CRI-O puts a user whom the image does not know in group 0. Here that has to be said.
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >
        Object{spec: Object.spec{securityContext: Object.spec.securityContext{
          runAsUser: object.spec.?securityContext.?runAsUser.orValue(1000770000),
          runAsGroup: object.spec.?securityContext.?runAsGroup.orValue(0),
          fsGroup: object.spec.?securityContext.?fsGroup.orValue(1000770000)}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: assigns-ids}
spec: {policyName: assigns-ids}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: assigns-ids}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {assigns-ids: "true"}}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
  - message: "unable to validate against any security context constraint: ids must be in the namespace's range"
    expression: >
      [object.spec.securityContext].all(pod,
        pod.runAsUser == 1000770000 && pod.fsGroup == 1000770000 && pod.runAsGroup == 0 && !has(pod.supplementalGroups))
      && (object.spec.containers + object.spec.?initContainers.orValue([])).all(container,
        !has(container.securityContext.runAsUser) && !has(container.securityContext.runAsGroup))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: assigns-ids}
spec: {policyName: assigns-ids, validationActions: [Deny]}
