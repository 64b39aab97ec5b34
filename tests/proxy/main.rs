//! The guarantees of docs/guarantees.md, each under its own name, over real sockets.

#[cfg(unix)]
#[path = "../support/mod.rs"]
mod binary;
mod bodies;
mod bounds;
mod cancellation;
mod conformance;
mod drain;
mod failures;
mod headers;
mod http2;
mod parsers;
#[cfg(unix)]
mod process;
mod routing;
mod sessions;
mod streams;
mod support;
mod timeouts;
mod tls;
mod uploads;
mod watching;

/// Most tests here make requests that the relay takes. This runs them all again without it.
#[test]
fn the_same_suite_passes_on_the_general_path() {
    let mut suite = std::process::Command::new(std::env::current_exe().unwrap());
    // The real binary has no such switch.
    suite.args(["--skip", "the_same_suite", "--skip", "process::"]);
    let output = suite.env(support::WITHOUT_RELAY, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}");
    assert!(report.matches(" ... ok").count() > 80, "{report}");
}

/// Whatever the pages name in their Test columns exists.
#[test]
fn every_guarantee_has_its_test() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = [
        "tests/proxy",
        "tests/proxy/process",
        "tests/sidecar",
        "tests/metrics",
        "tests/stack",
    ];
    let files = folders
        .iter()
        .flat_map(|folder| root.join(folder).read_dir().unwrap());
    let sources: String = files
        .filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok())
        .collect();
    let pages = [
        include_str!("../../docs/guarantees.md"),
        include_str!("../../docs/architecture.md"),
    ];
    let quoted = pages
        .iter()
        .flat_map(|page| page.split('`').skip(1).step_by(2));
    let is_name = |text: &&str| {
        text.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let tests: Vec<_> = quoted
        .filter(is_name)
        .filter(|name| name.matches('_').count() >= 4)
        .collect();
    assert!(tests.len() > 50);
    for test in tests {
        assert!(
            sources.contains(&format!(" {test}(")),
            "no test is named {test}"
        );
    }
}
