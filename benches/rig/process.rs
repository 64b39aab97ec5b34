//! A child process, and what Linux's /proc says of it.

use std::fs;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

/// The unit of CPU time in /proc, on every architecture.
const TICK_SECONDS: f64 = 0.01;

/// Killed on drop.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(mut command: Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log.as_file().try_clone()?)
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, log })
    }

    /// Its standard error so far. Fails if it has exited.
    pub fn log(&mut self) -> Result<String> {
        let log = fs::read_to_string(self.log.path())?;
        match self.child.try_wait()? {
            Some(status) => bail!("the proxy exited ({status}):\n{log}"),
            None => Ok(log),
        }
    }

    /// User and system time of all its threads.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(self.entry("stat"))?;
        let (_, after_name) = stat.rsplit_once(") ").context("unreadable /proc/*/stat")?;
        let times = after_name.split(' ').skip(11).take(2);
        Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()? * TICK_SECONDS)
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        let status = fs::read_to_string(self.entry("status"))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kibibytes = line.context("the proxy has exited")?.trim_end_matches("kB");
        Ok(kibibytes.trim().parse::<f64>()? * 1024.0)
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(self.entry("fd"))?.count())
    }

    fn entry(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.child.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
