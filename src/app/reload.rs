//! Applies changes to the configuration file without a restart.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;

use super::config::{Config, Error, Sources};
use super::logging;
use super::meter::Meter;
use crate::metrics::Metrics;

/// The contents are polled, because Kubernetes and editors replace a file in ways that defeat a watch.
const POLL_EVERY: Duration = Duration::from_millis(500);

/// `started_with` is kept for the settings that cannot change.
pub async fn run(sources: Sources, started_with: Config, meter: Arc<Meter>, mut hangups: Signal) {
    let sources = Arc::new(sources);
    // A pipe, as in `--config <(...)`, can be read only once.
    let file = started_with.values.config.clone();
    let file = file.filter(|file| file.is_file());
    let mut applied = started_with.file_contents.clone();
    let mut previous = applied.clone();
    loop {
        let asked = tokio::select! {
            _ = hangups.recv() => true,
            () = tokio::time::sleep(POLL_EVERY), if file.is_some() => false,
        };
        if let (true, Some(log)) = (asked, meter.log()) {
            log.reopen();
        }
        let Some(file) = &file else { continue };
        let contents = read(file.clone()).await;
        // A file caught halfway through being written can be valid, so a change must hold still.
        let settled = contents == previous;
        if asked || (settled && contents != applied) {
            applied.clone_from(&contents);
            let (sources, own, contents) = (sources.clone(), meter.clone(), contents.clone());
            if let Ok(loaded) = spawn_blocking(move || load(&sources, contents, &own)).await {
                apply(loaded, &started_with, &meter.metrics);
            }
        }
        previous = contents;
    }
}

/// Also moves the request log, since one that cannot be opened refuses the whole change.
fn load(sources: &Sources, contents: Option<Vec<u8>>, meter: &Meter) -> Result<Config, Error> {
    let mut config = sources.load_with(contents)?;
    if let Some(log) = &mut config.request_log {
        log.deployment = meter.metrics.deployment.clone();
    }
    let moved = meter.log_to(config.request_log.clone());
    moved.map_err(|error| config.error("request_log", error))?;
    Ok(config)
}

fn apply(loaded: Result<Config, Error>, started_with: &Config, metrics: &Metrics) {
    match loaded {
        Ok(config) => {
            logging::set_level(config.values.log_level);
            metrics.reload(&config.metrics.policy, Instant::now());
            metrics.set_measuring(config.values.measure);
            metrics.config_loaded(SystemTime::now());
            tracing::info!("configuration reloaded");
            for setting in config.needing_restart(started_with) {
                tracing::warn!(setting, "changed, but takes effect only at the next start");
            }
        }
        Err(error) => {
            metrics.config_refused();
            tracing::error!(
                "configuration not reloaded, the last good one stays in force: {error}"
            );
        }
    }
}

async fn read(file: PathBuf) -> Option<Vec<u8>> {
    spawn_blocking(move || std::fs::read(file).ok())
        .await
        .ok()?
}
