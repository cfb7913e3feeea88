apiVersion: v2
name: leasehold
description: Leasehold's servers on PostgreSQL, and pools of workers
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
