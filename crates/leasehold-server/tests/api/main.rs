//! Tests of the HTTP and gRPC API, against servers in this process.

mod arbitrary;
mod bounds;
mod cleanup;
mod feed;
mod finding;
mod guard;
mod hanging;
mod hooks;
mod layers;
mod leases;
mod limits;
mod neighbours;
mod on_failure;
mod rig;
mod roles;
mod sizes;
mod tenants;
mod tokens;
mod traces;
mod verbs;
