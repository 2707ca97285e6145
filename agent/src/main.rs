fn main() -> std::process::ExitCode {
    nodetend::cli::main()
}
