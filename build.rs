//! Generates the Teleport client from `proto/`, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        .boxed(".proto.Event.resource.kubernetes_server")
        // Messages carry tokens, so none may be printable.
        .skip_debug(["."])
        .compile_fds(protox::compile(["auth.proto", "join.proto"], ["proto"])?)?;
    Ok(())
}
