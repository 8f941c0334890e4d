fn main() -> std::process::ExitCode {
    quantfuzz::main()
}
