//! Files of the repository that the tests generate.

use std::path::Path;

/// Compares a file of the repository with what it should hold, or with `UPDATE=1` rewrites it.
pub fn assert_file_is(path: &str, expected: impl FnOnce(&str) -> String) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    let found = std::fs::read_to_string(&file)
        .unwrap()
        .replace("\r\n", "\n");
    let expected = expected(&found);
    if std::env::var_os("UPDATE").is_some() {
        return std::fs::write(file, expected).unwrap();
    }
    let mut pairs = found.lines().zip(expected.lines());
    assert!(
        found == expected,
        "{path} is out of date; if the change is meant, run `UPDATE=1 cargo test`. \
         The first difference: {:#?}",
        pairs.find(|(found, expected)| found != expected),
    );
}
