//! `--caller`, from the request to the series and the request log.

use serde_json::{Value, json};

use crate::peers::{Engine, request};

#[test]
fn the_caller_is_counted_and_logged_and_a_key_shows_nowhere() {
    // From `printf %s hunter2 | sha256sum`.
    const HASH: &str = "key-f52fbd32";
    for (source, expected) in [
        ("header:X-Tenant", "search \"eu\""),
        ("key", HASH),
        ("header:authorization", HASH),
        ("body:metadata.user_id", "ada"),
        ("body:api_key", HASH),
    ] {
        let (engine, log) = (Engine::start(), tempfile::NamedTempFile::new().unwrap());
        let mut sidecar = engine.sidecar(&[
            &format!("--request-log={}", log.path().display()),
            &format!("--caller={source}"),
            "--tokenizer=none",
            "--log-level=trace",
        ]);
        let mut body = request("m", "tea");
        (body["metadata"], body["api_key"]) = (json!({"user_id": "ada"}), json!("hunter2"));
        let headers = "X-Tenant: search \"eu\"\r\nAuthorization: Bearer hunter2\r\n";
        let call = engine.call(&sidecar, "POST /v1/chat/completions", headers, &body);
        call.answer("tea");
        let label = format!("caller={expected:?}");
        sidecar.wait_for_metric("toktach_caller_requests_total", &[&label], 1.0);
        engine.chat(&sidecar, "m", "tea").answer("tea");
        sidecar.wait_for_metric("toktach_caller_requests_total", &["\"unknown\""], 1.0);

        let pages = ["/metrics", "/live.json"].map(|path| sidecar.admin_get(path).1);
        sidecar.stop();
        let lines = std::fs::read_to_string(log.path()).unwrap();
        let caller = |line| serde_json::from_str::<Value>(line).unwrap()["caller"].take();
        let callers: Vec<_> = lines.lines().map(caller).collect();
        assert_eq!(callers, [json!(expected), Value::Null]);
        assert!(!(pages.concat() + &lines + &sidecar.log()).contains("hunter2"));
    }
}
