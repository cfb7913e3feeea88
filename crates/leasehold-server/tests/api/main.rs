//! Tests of the HTTP and gRPC API, against servers in this process.

mod arbitrary;
mod bounds;
mod guard;
mod hanging;
mod layers;
mod leases;
mod limits;
mod neighbours;
mod rig;
mod roles;
mod tenants;
mod tokens;
