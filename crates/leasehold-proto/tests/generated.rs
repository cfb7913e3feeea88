//! What is in `src/generated` is made from the `.proto` file, and is kept so that a build needs no generator.
//!
//! After a change to that file, `REWRITE=1 cargo test -p leasehold-proto --test generated` makes it again.

use std::fs;
use std::path::Path;

use protox::prost::Message;

fn generate(root: &Path, out: &Path) {
    let descriptors = protox::compile(["leasehold/v1/leasehold.proto"], [root.join("proto")]).unwrap();
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec()).unwrap();
    tonic_prost_build::configure()
        .out_dir(out)
        .emit_rerun_if_changed(false)
        .build_transport(false)
        .codec_path("crate::codec::Frugal")
        .btree_map(".")
        .bytes(".leasehold.v1.Submission.tasks_json")
        .bytes(".leasehold.v1.Flow.piece")
        .boxed(".leasehold.v1.WorkerMessage.message.hello")
        .boxed(".leasehold.v1.ServerMessage.message.grant")
        .compile_fds(descriptors)
        .unwrap();
}

#[test]
fn the_generated_code_is_that_of_the_proto_file() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (kept, fresh) = (root.join("src/generated"), tempfile::tempdir().unwrap());
    if std::env::var_os("REWRITE").is_some() {
        generate(root, &kept);
    }
    generate(root, fresh.path());
    for name in ["leasehold.v1.rs", "descriptors.bin"] {
        let is_current = fs::read(kept.join(name)).unwrap() == fs::read(fresh.path().join(name)).unwrap();
        assert!(is_current, "src/generated/{name} is out of date: run this test with REWRITE=1");
    }
}
