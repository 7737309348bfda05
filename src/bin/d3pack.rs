//! The converter. Its command line is in the library, which the Python wheel calls too.

fn main() -> std::process::ExitCode {
    d3pack::main()
}
