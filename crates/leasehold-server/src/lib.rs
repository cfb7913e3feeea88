//! The Leasehold server: the commit loop, gRPC and HTTP.
