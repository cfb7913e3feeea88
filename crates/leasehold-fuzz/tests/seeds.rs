//! Runs each target on its seeds, so that the targets keep up with the code and the seeds get past the parsers.

use std::fs;
use std::path::Path;

#[test]
fn each_seed_is_accepted_unless_its_name_says_otherwise() {
    for (name, target) in leasehold_fuzz::TARGETS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
        let seeds: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(!seeds.is_empty(), "{name} has no seeds");
        for seed in seeds {
            let is_bad = seed.file_name().unwrap().to_str().unwrap().starts_with("bad-");
            assert_eq!(target(&fs::read(&seed).unwrap()), !is_bad, "{}", seed.display());
        }
    }
}
