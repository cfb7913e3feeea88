//! The layers of the server use only those below them. Crates keep some of that; this keeps the rest.

use std::fs;
use std::path::{Path, PathBuf};

fn crate_folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name)
}

fn source_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_of(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

/// Checks that each module of a crate is in one of the layers, and names only those of later ones.
fn check(name: &str, layers: &[&[&str]]) {
    for entry in fs::read_dir(crate_folder(name).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" {
            continue;
        }
        let layer = layers.iter().position(|layer| layer.contains(&module));
        let below = layers[layer.unwrap_or_else(|| panic!("give {module} a layer")) + 1..].concat();
        let source = source_of(&path);
        for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
            for rest in line.split("crate::").skip(1) {
                let used =
                    rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap();
                assert!(used == module || below.contains(&used), "{name}'s {module} has `{line}`");
            }
        }
    }
}

#[test]
fn a_module_uses_only_the_layers_below_it() {
    check("leasehold-server", &[&["server"], &["front"], &["grpc"], &["config", "headers"]]);
    let below_scheduler: [&[&str]; 3] =
        [&["spans"], &["measures", "needs_cache", "outbound", "page", "revivals", "shares"], &["refusals"]];
    let above: [&[&str]; 8] = [
        &["operations", "start"],
        &["cache", "collection", "hooks", "indexing"],
        &["assignment", "verbs"],
        &["vigil"],
        &["api", "policy"],
        &["access"],
        &["files"],
        &["scheduler"],
    ];
    check("leasehold-api", &[&above[..], &below_scheduler].concat());
}

#[test]
fn only_the_api_knows_the_engine_and_the_store() {
    for name in ["leasehold-server", "leasehold-http", "leasehold-dashboard"] {
        let manifest = fs::read_to_string(crate_folder(name).join("Cargo.toml")).unwrap();
        let dependencies = manifest.split("[dev-dependencies]").next().unwrap();
        for hidden in ["leasehold-engine", "leasehold-store", "leasehold-record"] {
            assert!(!dependencies.contains(hidden), "{name} uses {hidden}");
        }
    }
}
