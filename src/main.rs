fn main() -> std::process::ExitCode {
    toktach::app::main()
}
