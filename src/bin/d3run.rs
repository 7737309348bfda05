//! The host runtime. It must not use the `d3pack` library, which would link Python into it.

fn main() -> std::process::ExitCode {
    d3pack_host::main()
}
