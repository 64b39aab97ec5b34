//! Flags, variables and the file, as people type them.

use std::net::TcpListener;
use std::process::Command;

use toktach::app::config::{Config, Sources};
use toktach::{metrics, observe, proxy};

use crate::support::{AssertText, Ran, toktach, utf16};

fn load(flags: &[(&'static str, &str)]) -> Result<Config, String> {
    let mut sources = Sources::default();
    sources.set_flag("upstream", "engine:8000".into());
    for &(key, value) in flags {
        sources.set_flag(key, value.into());
    }
    sources.load().map_err(|error| error.to_string())
}

fn with(key: &'static str, value: &str) -> Config {
    load(&[(key, value)]).unwrap()
}

/// What `check` prints for a file, or its error.
fn check(contents: impl AsRef<[u8]>) -> Result<String, String> {
    check_with(contents, |command| command)
}

fn check_with(
    contents: impl AsRef<[u8]>,
    adjust: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("toktach.toml"), contents).unwrap();
    let mut command = toktach();
    command
        .current_dir(folder.path())
        .args(["check", "--config", "toktach.toml"])
        .env("TOKTACH_TOKENIZER", "none");
    let Ran { code, out, err } = Ran::of(adjust(&mut command));
    if code == 0 { Ok(err + &out) } else { Err(err) }
}

#[test]
fn the_defaults_are_each_modules_own() {
    let config = load(&[]).unwrap();
    assert_eq!(
        config.proxy,
        proxy::Settings::new("http://engine:8000".parse().unwrap())
    );
    assert_eq!(config.metrics, metrics::Settings::default());
    assert_eq!(config.limits, observe::Limits::default());
    assert!(
        config.values.listen.ip().is_loopback() && config.values.admin_listen.ip().is_loopback()
    );
    assert!(config.otlp.is_none() && config.request_log.is_none());
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let file = "upstream = 'file:1'\nengine = 'file'\nhardware = 'file'\nprecision = 'file'";
    let variables = [
        ("TOKTACH_ENGINE", "variable"),
        ("TOKTACH_HARDWARE", "\"variable\""),
        ("TOKTACH_PRECISION", ""),
        ("TOKTACH_GPU", "1"),
        ("TOKTACH_PORT", "1"),
    ];
    let printed = check_with(file, |command| {
        command.args(["--engine", "flag"]).envs(variables)
    })
    .unwrap();
    for line in [
        "engine = \"flag\"  # from --engine",
        "hardware = \"variable\"  # from TOKTACH_HARDWARE",
        "precision = \"file\"  # from toktach.toml",
        "warning: TOKTACH_GPU is not a setting and is ignored; did you mean TOKTACH_GPUS?",
    ] {
        assert!(
            printed.lines().any(|printed| printed == line),
            "{line} is not in\n{printed}"
        );
    }
    assert!(!printed.contains("TOKTACH_PORT"));
}

#[test]
fn addresses_are_taken_as_people_type_them() {
    for (typed, meant) in [
        ("localhost:8000", "http://localhost:8000/"),
        (" HTTP://localhost:8000/ ", "http://localhost:8000/"),
        ("'localhost:8000'", "http://localhost:8000/"),
        ("8000", "http://127.0.0.1:8000/"),
        (":8000", "http://127.0.0.1:8000/"),
        ("http://0.0.0.0:8000/v1/", "http://127.0.0.1:8000/v1"),
        ("[::1]:8000", "http://[::1]:8000/"),
        (
            "api.example.com:443/openai",
            "https://api.example.com:443/openai",
        ),
        ("https://api.example.com", "https://api.example.com/"),
    ] {
        assert_eq!(with("upstream", typed).proxy.upstream.to_string(), meant);
    }
    for (typed, meant) in [
        (":9", "0.0.0.0:9"),
        ("9", "127.0.0.1:9"),
        ("http://localhost:9/", "127.0.0.1:9"),
        ("[::]:9", "[::]:9"),
    ] {
        assert_eq!(with("listen", typed).values.listen.to_string(), meant);
    }
    for (typed, millis) in [
        ("1.5", 1_500),
        ("1.5s", 1_500),
        ("250 ms", 250),
        ("5M", 300_000),
        ("1m30s", 90_000),
    ] {
        let read = with("stall_after", typed).metrics.stall_after;
        assert_eq!(read.as_millis(), millis);
    }
}

#[test]
fn an_error_names_the_setting_the_value_and_a_fix() {
    for (key, value, fix) in [
        ("upstream", "unix:///run/engine", "begin with http://"),
        ("upstream", "http:/engine:8000", "begin with http://"),
        ("upstream", "api.example.com", "http:// or https://"),
        ("upstream", "engine:99999", "1 to 65535"),
        ("upstream", "http://a b:1", "such as"),
        ("upstream", "http://a:1/v1 --listen 1", "a space"),
        ("upstream", "http://engine/v1/chat/completions", "base URL"),
        ("upstream", "localhost:8650", "own address"),
        ("listen", "localhost", "a host and a port"),
        ("admin_listen", "8650", "its own port"),
        ("stall_after", "-1s", "such as"),
        ("stall_after", "0", "above zero"),
        ("drain_timeout", "1e18", "up to a year"),
        ("slo_output_speed", "NaN", "above zero"),
        ("max_models", "0", "from 1"),
        ("max_header_bytes", "lots", "64KiB"),
        ("count", "both", "engine, tokenizer"),
        ("tls_cert", "cert.pem", "tls_key"),
        ("log_headers", "Authorization", "credential"),
    ] {
        let Err(error) = load(&[(key, value)]) else {
            panic!("{key} = {value} was accepted")
        };
        for part in [key, value, fix] {
            error.assert_contains(part);
        }
    }
}

#[test]
fn a_mistake_in_the_file_is_named() {
    for (text, hint) in [
        (
            "upstrem = 'a:1'",
            "unknown key `upstrem`; did you mean `upstream`?",
        ),
        ("\n\nupstream = a:1", "line 3"),
        ("upstream = \u{201c}a:1\u{201d}", "straight quotes"),
        ("upstream = ['a:1']", "expected one value"),
        (
            "upstream = 'a:1'\nrequest_log = 'no/log'",
            "a folder that exists",
        ),
        ("[aliases]\nupstream = 'a:1'", "move it above"),
        ("[slo]\nupstream = 'a:1'", "move it above"),
        ("[aliases]\nllama-3.1 = 'llama'", "in quotes"),
        ("slo_ttft = 1\n[slo]\nttft = 2", "set twice"),
        ("upstream = 'a:1'\n[routes]\n'/x' = 'chat'", "openai_chat"),
        (
            "upstream = 'a:1'\n[buckets]\noutput_tokens_per_second = [2, 1]",
            "buckets",
        ),
        (
            "upstream = 'a:1'\n[tokenizers]\n'm*' = './missing.json'",
            "./missing.json: there is no such file",
        ),
        (
            "upstream = 'https://a:1'\nupstream_ca = 'missing.pem'",
            "missing.pem",
        ),
    ] {
        check(text).unwrap_err().assert_contains(hint);
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved_or_grouped() {
    let clean = "upstream = \"a:1\"\nslo_ttft = \"2s\"\ngpus = 2\nmodels = [\"茶\", \"b\"]\n";
    let expected = check(clean);
    assert!(expected.is_ok());
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let grouped =
        "upstream = ' a:1/ '\nmodels = '茶, b'\n[slo]\nttft = '2s'\n[deployment]\ngpus = '2'";
    let pasted = clean.replace(" =", "\u{a0}=");
    for contents in [
        windows.as_bytes(),
        &utf16(&windows),
        grouped.as_bytes(),
        pasted.as_bytes(),
    ] {
        assert_eq!(check(contents), expected);
    }
}

#[test]
fn what_check_prints_is_a_file_that_means_the_same() {
    let values = |printed: String| printed.parse::<toml::Table>().unwrap();
    let file =
        "upstream = 'a:1'\n[aliases]\n'a.*' = '7'\n[buckets]\noutput_tokens_per_second = [1, 2.5]";
    let printed = check(file).unwrap();
    assert_eq!(values(check(&printed).unwrap()), values(printed));
}

#[test]
fn the_example_file_is_valid_with_and_without_its_comments() {
    let example = include_str!("../../config/toktach.toml");
    check(example).unwrap();
    let uncommented = example.lines().map(|line| {
        line.strip_prefix('#')
            .filter(|rest| !rest.starts_with(' '))
            .unwrap_or(line)
    });
    check(uncommented.collect::<Vec<_>>().join("\n")).unwrap();
}

#[test]
fn a_port_in_use_stops_start_up() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let arguments =
        format!("--upstream engine:1 --tokenizer none --listen 0 --admin-listen {address}");
    let ran = Ran::of(toktach().args(arguments.split(' ')));
    for part in ["--admin-listen", &address, "choose another"] {
        ran.exited(2).assert_contains(part);
    }
}
