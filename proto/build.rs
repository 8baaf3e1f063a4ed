//! Generates the gRPC code without protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=berth");
    let descriptors = protox::compile(["berth/v1/hub.proto"], ["."])?;
    Ok(tonic_prost_build::configure()
        .btree_map(".")
        .codec_path("crate::codec::SmallBuffers")
        .compile_fds(descriptors)?)
}
