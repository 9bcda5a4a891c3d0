//! Generates Teleport's servers and clients from the `.proto` files that `berth` uses.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const PROTO: &str = "../../proto";
    println!("cargo::rerun-if-changed={PROTO}");
    tonic_prost_build::configure()
        .build_transport(false)
        .boxed(".proto.Event.resource.kubernetes_server")
        .compile_fds(protox::compile(["auth.proto", "join.proto"], [PROTO])?)?;
    Ok(())
}
