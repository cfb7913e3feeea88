//! Runs each target on its seeds, so that the targets keep up with the code and the seeds get past the parsers.

use std::fs;
use std::path::Path;

#[test]
fn each_seed_is_accepted() {
    for (name, target) in leasehold_fuzz::TARGETS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
        let seeds: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(!seeds.is_empty(), "{name} has no seeds");
        for seed in seeds {
            assert!(target(&fs::read(&seed).unwrap()), "{}", seed.display());
        }
    }
}
