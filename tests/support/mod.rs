//! Runs the real binary, on free ports.

// Each test program uses its own part of this.
#![allow(dead_code)]

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

pub use rustix::process::Signal;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// The binary, with none of the developer's own settings.
pub fn toktach() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_toktach"));
    command.env_clear();
    command
}

/// What a command printed, and how it exited.
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {}", self.err))
    }

    /// Checks the exit status, and gives standard error.
    #[track_caller]
    pub fn exited(&self, code: i32) -> &str {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        &self.err
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// Checks that show the whole text when they fail.
pub trait AssertText {
    fn assert_contains(&self, part: &str);
    fn assert_lacks(&self, part: &str);
}

impl AssertText for str {
    #[track_caller]
    fn assert_contains(&self, part: &str) {
        assert!(self.contains(part), "{part:?} is not in:\n{self}");
    }

    #[track_caller]
    fn assert_lacks(&self, part: &str) {
        assert!(!self.contains(part), "{part:?} is in:\n{self}");
    }
}

/// As PowerShell saves it.
pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Polls until `check` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A running sidecar, killed on drop.
pub struct Sidecar {
    pub proxy: SocketAddr,
    pub admin: SocketAddr,
    child: Child,
    log: NamedTempFile,
}

impl Sidecar {
    pub fn start(arguments: &[&str]) -> Self {
        Self::spawn(toktach().args(arguments))
    }

    pub fn in_front_of(upstream: &str, flags: &[&str]) -> Self {
        Self::spawn(toktach().args(["--upstream", upstream]).args(flags))
    }

    /// Returns once it is ready.
    pub fn spawn(command: &mut Command) -> Self {
        let command = command
            .env("TOKTACH_LISTEN", "127.0.0.1:0")
            .env("TOKTACH_ADMIN_LISTEN", "127.0.0.1:0");
        let log = NamedTempFile::new().unwrap();
        let command = command.stdin(Stdio::null()).stderr(log.reopen().unwrap());
        let mut child = command.spawn().unwrap();
        let (proxy, admin) = wait_for("the sidecar to be ready", || {
            let (exited, so_far) = (child.try_wait().unwrap(), whole_lines(&log));
            let addresses = |line| address_in(line, "proxy").zip(address_in(line, "admin"));
            let found = so_far.lines().find_map(addresses);
            assert!(
                found.is_some() || exited.is_none(),
                "it exited with {exited:?}:\n{so_far}"
            );
            found
        });
        Self {
            proxy,
            admin,
            child,
            log,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.proxy)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        whole_lines(&self.log)
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) {
        wait_for(part, || self.log().contains(part).then_some(()));
    }

    /// Asks it to stop, and checks that it does so cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait().success());
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the sidecar to exit", || self.child.try_wait().unwrap())
    }

    /// The status and body of a page on the admin port.
    pub fn admin_get(&self, path: &str) -> (u16, String) {
        let request = format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.admin);
        ask(self.admin, &request)
    }

    /// The sum of a metric's series whose labels hold each of these texts, such as `outcome="ok"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let (_, scrape) = self.admin_get("/metrics");
        let series = scrape
            .lines()
            .filter_map(|line| line.strip_prefix(name))
            .filter(|rest| rest.starts_with(['{', ' ']));
        let chosen = series.filter(|rest| labels.iter().all(|label| rest.contains(label)));
        chosen
            .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Waits until `metric` has this value.
    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[&str], value: f64) {
        wait_for(&format!("{name}{labels:?} to be {value}"), || {
            (self.metric(name, labels) == value).then_some(())
        });
    }

    #[track_caller]
    pub fn wait_for_requests(&self, labels: &[&str], count: u32) {
        self.wait_for_metric("toktach_requests_total", labels, count.into());
    }

    #[track_caller]
    pub fn wait_for_skips(&self, reason: &str, count: u32) {
        let label = format!("reason={reason:?}");
        self.wait_for_metric(
            "toktach_skipped_measurements_total",
            &[&label],
            count.into(),
        );
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the sidecar's log:\n{}", self.log());
        }
    }
}

/// The status and body of the reply to a request in HTTP/1.0.
pub fn ask(address: SocketAddr, request: &str) -> (u16, String) {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    let reply = std::io::read_to_string(socket).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.into())
}

fn whole_lines(log: &NamedTempFile) -> String {
    let text = std::fs::read_to_string(log).unwrap();
    text[..text.rfind('\n').map_or(0, |last| last + 1)].into()
}

/// A field of a log line, in the text or the JSON form.
fn address_in(line: &str, field: &str) -> Option<SocketAddr> {
    let (_, rest) = line
        .split_once(&format!(" {field}="))
        .or_else(|| line.split_once(&format!("\"{field}\":\"")))?;
    rest.split([' ', '"']).next()?.parse().ok()
}
