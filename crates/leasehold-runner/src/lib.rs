//! Runs commands for a Leasehold worker: process trees, the keeper, output capture.
