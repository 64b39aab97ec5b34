//! Starts the sidecar's parts in order, and stops them in order.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::config::{Config, Sources, reachable};
use super::engine_client::Client;
use super::meter::Meter;
use super::profile::ProfileKeeper;
use super::{capacity, hangs, logging, reload, signals};
use crate::admin::{About, Admin};
use crate::export::otlp::Otlp;
use crate::metrics::Metrics;
use crate::proxy::{self, Proxy};
use crate::tokenize::Pool;

/// One thread forwards what several GPUs generate, so a large host's other cores would only idle.
const MAX_DEFAULT_THREADS: usize = 4;
/// For each of the last steps: counting what is left, the request log, and OTLP.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves until a signal comes.
pub fn run(sources: Sources) -> anyhow::Result<()> {
    let config = sources.load()?;
    block_on(config.values.threads, async {
        let sidecar = Sidecar::start(sources, config, false)?;
        sidecar.run_until(std::future::pending()).await;
        Ok(())
    })
}

/// Without a setting, as many threads as the container's CPU limit allows.
fn thread_count(setting: Option<usize>) -> usize {
    setting.unwrap_or_else(|| {
        thread::available_parallelism()
            .map_or(1, NonZeroUsize::get)
            .min(MAX_DEFAULT_THREADS)
    })
}

pub fn block_on(
    threads: Option<usize>,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let runtime = match thread_count(threads) {
        1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build(),
    }?;
    let result = runtime.block_on(work);
    // A name lookup or a read of the configuration that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// A sidecar that is serving.
pub struct Sidecar {
    pub proxy_url: String,
    pub admin_url: String,
    pub admin: Arc<Admin>,
    meter: Arc<Meter>,
    otlp: Option<Otlp>,
    profile: Option<ProfileKeeper>,
    proxy: JoinHandle<()>,
    drain: CancellationToken,
    stop: signals::Stop,
    linger: Duration,
}

impl Sidecar {
    /// Needs a runtime. `simulated` tells the live page that the engine is the demo's.
    pub fn start(sources: Sources, config: Config, simulated: bool) -> anyhow::Result<Self> {
        logging::start(config.values.log_level, config.values.log_format)?;
        for warning in &config.warnings {
            tracing::warn!("{warning}");
        }
        proxy::raise_file_limit();
        let (stop, hangups) = (signals::Stop::listen()?, signals::hangups()?);
        let rules = Arc::new(config.observer_rules()?);
        let listener = bind(&config, "listen", config.values.listen)?;
        let admin_listener = bind(&config, "admin_listen", config.values.admin_listen)?;
        let (proxy_address, admin_address) = (listener.local_addr()?, admin_listener.local_addr()?);

        let metrics = Metrics::new(config.metrics.clone(), Instant::now());
        metrics.set_measuring(config.values.measure);
        metrics.config_loaded(SystemTime::now());
        let keep = |place| ProfileKeeper::start(place, metrics.clone(), config.values.judge_window);
        let profile = config.values.profile.clone().map(keep);
        let otlp = config
            .otlp
            .as_ref()
            .map(|plan| Otlp::start(plan, &metrics))
            .transpose()?;
        let meter = Arc::new(Meter {
            rules,
            metrics: Arc::clone(&metrics),
            pool: Pool::start(
                thread_count(config.values.threads).div_ceil(2),
                config.values.tokenizer_backlog_bytes,
            )?,
            log: Default::default(),
            caller: config.values.caller.clone(),
            tracer: otlp.as_ref().and_then(Otlp::tracer),
        });
        (meter.log_to(config.request_log.clone()))
            .map_err(|error| config.error("request_log", error))?;
        let proxy = Proxy::new(config.proxy.clone(), meter.tap())?;
        let client = Client::new(&config.proxy)?;
        let watch = hangs::watch(Arc::clone(&metrics), client.clone(), config.probes()?);
        let estimates = capacity::follow(Arc::clone(&metrics), client, config.values.judge_window);

        let scheme = if config.proxy.listener_tls.is_some() {
            "https"
        } else {
            "http"
        };
        let proxy_url = format!("{scheme}://{}", reachable(proxy_address));
        let admin = Admin::new(
            Arc::clone(&metrics),
            About {
                proxy_url: proxy_url.clone(),
                upstream: config
                    .proxy
                    .upstream
                    .to_string()
                    .trim_end_matches('/')
                    .into(),
                simulated,
            },
        );
        admin.set_ready(true);
        let drain = CancellationToken::new();
        let proxy = tokio::spawn(proxy.serve(listener, drain.clone()));
        tokio::spawn(Arc::clone(&admin).serve(admin_listener));
        tokio::spawn(tick(metrics));
        tokio::spawn(drain.clone().run_until_cancelled_owned(watch));
        tokio::spawn(drain.clone().run_until_cancelled_owned(estimates));
        if let Some(plan) = &config.otlp {
            tracing::info!("exporting {plan}");
        }
        tracing::info!(proxy = %proxy_address, admin = %admin_address, upstream = %config.proxy.upstream, "ready; the live page is at http://{}/", reachable(admin_address));
        let linger = config.values.linger;
        tokio::spawn(reload::run(sources, config, Arc::clone(&meter), hangups));
        Ok(Self {
            proxy_url,
            admin_url: format!("http://{}", reachable(admin_address)),
            admin,
            meter,
            otlp,
            profile,
            proxy,
            drain,
            stop,
            linger,
        })
    }

    /// Serves until a signal comes or `end` completes, then drains. A further signal exits at once.
    pub async fn run_until(mut self, end: impl Future<Output = ()>) {
        tokio::select! {
            _ = self.stop.received() => {}
            () = end => {}
        }
        tracing::info!("draining; a second signal exits at once");
        self.admin.set_ready(false);
        self.drain.cancel();
        let mut stop = self.stop;
        tokio::spawn(async move {
            let status = stop.received().await;
            tracing::warn!("exiting without finishing the drain");
            logging::flush();
            std::process::exit(status);
        });

        // A panic in either has been logged, and the remaining steps are still worth taking.
        let _ = self.proxy.await;
        if let Some(profile) = self.profile {
            profile.finish(FLUSH_TIMEOUT).await;
        }
        let _ = spawn_blocking(move || flush(&self.meter, self.otlp)).await;
        tokio::time::sleep(self.linger).await;
        tracing::info!("stopped");
    }
}

fn bind(config: &Config, key: &'static str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    proxy::bind(address).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::AddrInUse => "stop the program that has this port, or choose another",
            io::ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "give an address of this machine, such as 127.0.0.1:8650",
        };
        config.error(key, format!("{error}; {fix}")).into()
    })
}

async fn tick(metrics: Arc<Metrics>) {
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        seconds.tick().await;
        metrics.tick(Instant::now());
    }
}

fn flush(meter: &Meter, otlp: Option<Otlp>) {
    if !meter.pool.wait_until_empty(FLUSH_TIMEOUT) {
        tracing::warn!("some requests were still waiting for the tokenizer, and go uncounted");
    }
    if let Some(log) = meter.log() {
        log.close(FLUSH_TIMEOUT);
    }
    if let Some(otlp) = otlp {
        otlp.shutdown(FLUSH_TIMEOUT);
    }
}
