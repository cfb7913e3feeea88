"""The process that runs handlers for `leasehold worker`, by the protocol of docs/hosts.md."""
