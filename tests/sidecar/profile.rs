//! The profile's life across restarts.

use std::fs;
use std::path::Path;

use crate::peers::Engine;
use crate::support::{Ran, Sidecar, toktach, utf16};

const STORED: &str = include_str!("../data/profile-v1.json");
const LEARNED: &str = "toktach_profile_learned_seconds";
const FAILURES: &str = "toktach_profile_failures_total";

fn start(engine: &Engine, profile: &str, more: &[&str]) -> Sidecar {
    engine.sidecar(&[&["--tokenizer", "none", "--profile", profile], more].concat())
}

fn name(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn a_file_is_read_however_it_was_saved_and_a_sibling_inherits_it() {
    let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::start());
    let file = folder.path().join("profile.json");
    fs::write(&file, utf16(&format!("\u{feff}{STORED}\r\n"))).unwrap();
    let old = start(&engine, name(&file), &[]);
    old.wait_for_log("judging by the profile");
    let learned = old.metric(LEARNED, &[]);
    assert!(learned > 100.0);

    let new = start(&engine, &format!("http://{}/profile.json", old.admin), &[]);
    new.wait_for_log("judging by the profile");
    assert!((new.metric(LEARNED, &[]) - learned).abs() < 1e-6);
}

#[test]
fn accepting_forgets_the_step_times_and_that_is_saved_at_shutdown() {
    let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::start());
    let file = folder.path().join("profile.json");
    fs::write(&file, STORED).unwrap();
    let mut sidecar = start(&engine, name(&file), &[]);
    sidecar.wait_for_log("judging by the profile");
    let admin = sidecar.admin.to_string();
    Ran::of(toktach().args(["accept", "--admin-listen", &admin])).exited(0);
    assert_eq!(sidecar.metric(LEARNED, &[]), 0.0);

    sidecar.stop();
    let saved: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    assert_eq!(
        (&saved["format"], &saved["version"]),
        (&"toktach.profile".into(), &1.into())
    );
    assert_eq!(saved["models"], serde_json::json!({}));
    assert_eq!(
        fs::read_dir(folder.path()).unwrap().count(),
        1,
        "no draft is left"
    );
}

#[test]
fn a_profile_that_cannot_be_used_is_reported_and_kept_and_traffic_goes_on() {
    let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::start());
    let file = folder.path().join("profile.json");
    for (content, cause) in [
        (&STORED[..2000], "it is damaged"),
        (STORED, "it was learned on 2 × H100"),
    ] {
        fs::write(&file, content).unwrap();
        let mut sidecar = start(&engine, name(&file), &["--hardware", "A100"]);
        sidecar.wait_for_log(cause);
        assert_eq!(sidecar.metric(FAILURES, &["action=\"load\""]), 1.0);
        engine.chat(&sidecar, "m", "tea").answer("tea");
        sidecar.stop();
        assert!(fs::read_to_string(&file).unwrap() == content);
    }
}

#[test]
fn a_sibling_that_never_answers_delays_neither_traffic_nor_shutdown() {
    let (engine, silent) = (Engine::start(), Engine::start());
    let mut sidecar = start(&engine, &format!("{}/profile.json", silent.url()), &[]);
    let _held = silent.next_head();
    engine.chat(&sidecar, "m", "tea").answer("tea");
    sidecar.stop();
    assert!(
        !sidecar.log().contains("cannot use the profile"),
        "it had not yet given up"
    );
}
