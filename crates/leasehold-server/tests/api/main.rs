//! Tests of the HTTP and gRPC API, against servers in this process.

mod arbitrary;
mod bounds;
mod guard;
mod layers;
mod leases;
mod limits;
mod rig;
mod roles;
mod tenants;
mod tokens;
