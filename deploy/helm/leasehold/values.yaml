# docs/kubernetes.md is the manual. Every Secret that is named here is one that you create.

# Required: an image that you have built from deploy/Dockerfile, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# What the objects' names begin with. By default the release's name, with "-leasehold" if it lacks that word.
fullnameOverride: ""

# The postgres:// URL.
database: {secret: leasehold-database, key: url}
# Only servers get this one.
adminToken: {secret: leasehold-admin-token, key: token}
# A `read` token. It is used only if a pool has autoscaling.
kedaToken: {secret: leasehold-keda-token, key: token}

# Where tasks' files are. Without a url, work with files is refused.
blobs:
  # s3://BUCKET/PREFIX
  url: ""
  region: ""
  # For a server other than Amazon's.
  endpoint: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  secret: ""

tls:
  # A Secret with tls.crt and tls.key. Without one, tokens cross the cluster's network in the clear.
  secret: ""
  # The key in it that holds the certificates to trust. If it is empty, the system's authorities are trusted.
  caKey: ca.crt

# text or json
logFormat: text

service:
  type: ClusterIP
  port: 7411
  annotations: {}

server:
  replicas: 2
  # How long a replaced server is ready before the next one goes, so that cached addresses of it have expired.
  minReadySeconds: 30
  # How long a server goes on after its pod is deleted, while the Service stops sending to it.
  stopDelaySeconds: 5
  disruptionBudget: true
  # More options for `leasehold server`, such as --retain=30d.
  extraArgs: []
  # Variables, as NAME: text.
  env: {}
  # The rest is as in a pod or its container.
  envFrom: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  volumes: []
  volumeMounts: []
  serviceAccountName: ""
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  # By default, replicas prefer different nodes.
  affinity: {}
  podSecurityContext: &podSecurityContext
    runAsNonRoot: true
    # The image names its user, and Kubernetes can check only a number.
    runAsUser: 1000
    runAsGroup: 1000
    fsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  securityContext: &securityContext
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

# Pools of workers by name, each with what it changes of poolDefaults. For example:
#
#   pools:
#     default: {replicas: 2}
#     builds: {slots: 8, autoscaling: {enabled: true, maxReplicas: 20}}
pools: {}

poolDefaults:
  # Without autoscaling.
  replicas: 1
  # An image with your tasks' programs, built FROM the one above. By default that one.
  image: ""
  # A `worker` token.
  token: {secret: leasehold-worker-token, key: token}
  # The earlier are served first. By default, the queue with the pool's name.
  queues: []
  slots: 4
  # What tasks can ask for, as NAME: text.
  labels: {}
  # What tasks can take, such as `licence: 2`. Unless they are here, cpu and memory follow the container's limits.
  offers: {}
  # Fail a task that passes the `memory` in its resources.
  enforceMemory: false
  # A Secret whose keys tasks can ask for in `secrets`, and the only tenant that may.
  secrets: {secret: "", tenant: ""}
  # KIND: shell command
  handlers: {}
  # How long a deleted pod has. Its tasks run until handBackSeconds before the end, and are then handed back.
  terminationGracePeriodSeconds: 3600
  handBackSeconds: 30
  # This needs KEDA.
  autoscaling:
    enabled: false
    minReplicas: 0
    maxReplicas: 10
    # How often KEDA looks at a pool that has no pods.
    pollingSeconds: 10
    # How long the demand must have been lower before the pool shrinks.
    cooldownSeconds: 300
  # More options for `leasehold worker`, such as --no-commands.
  extraArgs: []
  # Variables, as NAME: text. Tasks inherit them.
  env: {}
  # The rest is as in a pod or its container.
  envFrom: []
  resources: {}
  volumes: []
  volumeMounts: []
  serviceAccountName: ""
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podSecurityContext: *podSecurityContext
  securityContext: *securityContext
