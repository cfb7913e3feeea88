//! Compiles the `.proto` file with protox, so that a build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["leasehold/v1/leasehold.proto"], ["proto"])?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), protox::prost::Message::encode_to_vec(&descriptors))?;
    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::codec::Frugal")
        .btree_map(".")
        .bytes(".leasehold.v1.Submission.tasks_json")
        .bytes(".leasehold.v1.Flow.piece")
        .boxed(".leasehold.v1.WorkerMessage.message.hello")
        .boxed(".leasehold.v1.ServerMessage.message.grant")
        .compile_fds(descriptors)?;
    Ok(())
}
