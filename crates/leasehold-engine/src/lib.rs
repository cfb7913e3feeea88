//! The scheduling and recovery decisions of Leasehold, as pure state machines.
