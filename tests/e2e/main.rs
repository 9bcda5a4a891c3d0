//! End-to-end tests: the real `berth` binary against a real API server. See `docs/testing.md`.

fn world() -> testbed::world::Builder {
    testbed::World::builder(env!("CARGO_BIN_EXE_berth"))
}
