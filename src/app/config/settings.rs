//! Every setting, defined once. Flags, variables, file keys, help and the reference come from here.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::Uri;
use tracing::level_filters::LevelFilter;

use super::address::{listener, upstream};
use super::given::{Error, Layers, Table};
use super::read::*;
use super::setting::{Kind, RELOADED, Setting};
use crate::app::caller;
use crate::export::{otlp, request_log::Destination};
use crate::observe::{Api, CountSource};
use crate::proxy::{HostHeader, UpstreamProtocol};
use crate::tokenize::Source;

pub(super) fn find(key: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.key == key)
}

/// Each line is `key: Type = shape(reader), "VALUE" = "default", "help";`. The shapes are methods
/// of [`Layers`], and the readers are in `read.rs`.
macro_rules! settings {
    ($($group:expr => { $(
        $key:ident: $type:ty = $shape:ident($read:expr), $value:literal $(= $default:literal)?, $help:literal;
    )* })*) => {
        pub static SETTINGS: &[Setting] = &[$($(Setting {
            key: stringify!($key),
            group: $group,
            kind: settings!(@kind $shape),
            value: $value,
            default: settings!(@default $($default)?),
            help: $help,
        },)*)*];

        /// Each setting's value, valid in itself.
        pub struct Values {
            $($(pub $key: $type,)*)*
        }

        impl Values {
            pub(super) fn read(layers: &Layers) -> Result<Self, Error> {
                Ok(Self { $($($key: layers.$shape(stringify!($key), $read)?,)*)* })
            }
        }
    };
    (@kind list) => { Kind::List };
    (@kind table) => { Kind::Table };
    (@kind $other:ident) => { Kind::Single };
    (@default) => { None };
    (@default $default:literal) => { Some($default) };
}

settings! {
    "Main settings" => {
        upstream: Option<Uri> = optional(upstream), "URL", "The inference server. Required. It is the only host that traffic is sent to.";
        listen: SocketAddr = one(listener), "ADDR" = "127.0.0.1:8650", "Where clients connect. Every path is forwarded. `:8650` means all interfaces.";
        admin_listen: SocketAddr = one(listener), "ADDR" = "127.0.0.1:8651", "Where /metrics and the live page are. Also /healthz, /readyz and /enginez.";
        tokenizer: Option<Source> = one(tokenizer), "NAME|PATH|none" = "o200k_base", "Counts when the engine does not. One of o200k_base, cl100k_base, a tokenizer.json or its folder, a model in the local Hugging Face cache, or none.";
        count: CountSource = one(variant), "engine|tokenizer" = "engine", "Whose token counts win. With `tokenizer`, speeds are in its tokens too, which makes models comparable.";
        stall_after: Duration = one(duration), "DURATION" = "10s", "Silence that counts as a stall. It applies to a stream that has begun decoding.";
        hung_after: Duration = one(duration), "DURATION" = "1m", "Silence of the engine that is a hang. It counts while requests wait for output, and /enginez then fails.";
        caller: Option<caller::Source> = unless_off(parsed), "header:NAME|key|body:FIELD", "Who a request is from. An API key, or any other credential, shows only as a short hash.";
        otlp_endpoint: Option<String> = unless_off(text), "URL", "Base URL of an OTLP collector. The standard OTEL_* variables work too.";
        request_log: Option<Destination> = unless_off(log_destination), "PATH|-", "Write one JSON line per request. `-` is standard output. It is reloaded while running.";
        config: Option<PathBuf> = optional(path), "FILE", "A TOML file of settings. Not itself a key in the file.";
    }
    RELOADED => {
        measure: bool = one(switch), "BOOL" = "true", "With false, traffic passes and nothing is measured.";
        slo_output_speed: f64 = one(speed), "TOKENS/S" = "20", "The output speed that a good request reaches.";
        slo_ttft: Duration = one(duration), "DURATION" = "1s", "The time to first token that a good request stays within.";
        models: Vec<String> = list(text), "PATTERN", "Model names that may become labels, after aliases; `*` is a wildcard. Others count as __other__. Any name may if none is listed.";
        aliases: Table<String> = table(label), "PATTERN=LABEL", "Labels for model names as clients send them.";
        log_headers: Vec<String> = list(text), "NAME", "Request headers to copy into the request log, such as a tenant's. Credentials are refused.";
        instance: Option<String> = optional(text), "NAME", "This replica's name in the request log. On Linux, the host's or pod's name by default.";
        revision: Option<String> = optional(text), "NAME", "The rollout that this replica belongs to, in the request log.";
        log_level: LevelFilter = one(one_of(LOG_LEVELS)), "LEVEL" = "info", "One of off, error, warn, info, debug and trace.";
    }
    "Measurement" => {
        tokenizers: Table<Option<Source>> = table(tokenizer), "PATTERN=TOKENIZER", "A tokenizer per model name in the request. The most specific pattern wins.";
        routes: Table<Api> = table(variant), "PATH=API", "Further inference routes, by the ending of their path.";
        stall_waiting_after: Duration = one(duration), "DURATION" = "1m", "The wait for a first token that counts as a stall.";
        profile: Option<ProfilePlace> = unless_off(profile_place), "PATH|URL", "Where the healthy engine's step times are kept: a file that is read at start and saved from time to time, or a sibling's /profile.json that is read at start. Without it they are learned afresh at each start.";
        judge_window: Duration = one(judge_window), "DURATION" = "4m", "The time over which steps are compared with the profile. A slowdown is named after about twice this. Shorten it only for tests.";
        max_models: usize = one(count(1..=10_000)), "COUNT" = "64", "How many model labels there can be.";
        buckets: Table<Vec<f64>> = table(bounds), "HISTOGRAM=BOUNDS", "Classic bucket bounds that replace a histogram's own: an array in the file, separated by spaces elsewhere.";
    }
    "Probes" => {
        probe_interval: Option<Duration> = unless_off(duration), "DURATION", "Ask the engine for one token whenever it has given no output for this long, to find a hang with no traffic.";
        probe_model: Option<String> = optional(text), "NAME", "The model to probe. By default the last that answered a client, else the first that the engine lists.";
        probe_key_file: Option<PathBuf> = optional(path), "FILE", "A file with the API key for probes. Clients' keys are never borrowed.";
    }
    "Deployment facts" => {
        engine: Option<String> = optional(text), "TEXT", "The engine and its version, such as vllm-0.11.";
        hardware: Option<String> = optional(text), "TEXT", "Such as H100.";
        precision: Option<String> = optional(text), "TEXT", "Such as fp8.";
        gpus: Option<usize> = optional(count(0..=100_000)), "COUNT", "How many GPUs the engine uses, for tokens per second per GPU.";
    }
    "Capacity and cost" => {
        max_batch: Option<usize> = optional(count(1..=1_000_000)), "COUNT", "The most sequences that the engine runs at once, such as vLLM's --max-num-seqs. It is for the estimate of capacity, and limits no traffic.";
        kv_tokens: Option<usize> = optional(count(1..=4_000_000_000)), "COUNT", "The tokens that the engine's KV cache holds, if its /metrics does not say.";
        prefill_chunk: Option<usize> = optional(count(1..=10_000_000)), "COUNT", "The most prompt tokens in one of the engine's steps. By default it is told from the steps.";
        gpu_hour_price: Option<f64> = optional(price), "PRICE", "What one GPU costs for an hour, in any currency. It needs --gpus.";
    }
    "Export" => {
        otlp_protocol: Option<otlp::Protocol> = optional(parsed), "http|grpc", "HTTP, or gRPC on port 4317, unless this or the standard variables say otherwise.";
        otlp_headers: Table<String> = table(text), "NAME=VALUE", "Headers for the collector. Their values are never printed.";
        otlp_ca: Option<PathBuf> = optional(path), "FILE", "PEM roots to trust for the collector, instead of the system's.";
        otlp_interval: Option<Duration> = optional(duration), "DURATION", "Time between exports: 15s unless this or the standard variables say otherwise.";
        traces: Option<bool> = optional(switch), "BOOL", "Also export a span per request. Off unless this or the standard variables ask for it.";
        log_format: LogFormat = one(variant), "text|json" = "text", "The form of the sidecar's own log, on standard error.";
    }
    "Proxy" => {
        upstream_ca: Option<PathBuf> = optional(path), "FILE", "PEM roots to trust for an HTTPS upstream, instead of the system's.";
        upstream_protocol: UpstreamProtocol = one(variant), "auto|http1|http2" = "auto", "Auto negotiates over TLS. In clear text it uses HTTP/1.1, and HTTP/2 for gRPC.";
        host_header: HostHeader = one(host_header), "auto|upstream|client|HOST" = "auto", "The Host that the engine sees. Auto keeps the client's when both the listener and the engine are on loopback, and otherwise sends the upstream's.";
        forwarded_headers: bool = one(switch), "BOOL" = "false", "Add X-Forwarded-For, X-Forwarded-Host, X-Forwarded-Proto and Via.";
        tls_cert: Option<PathBuf> = optional(path), "FILE", "A PEM certificate chain, to serve clients over TLS.";
        tls_key: Option<PathBuf> = optional(path), "FILE", "Its PEM private key.";
        connect_timeout: Duration = one(duration), "DURATION" = "5s", "For connecting to the engine.";
        header_timeout: Duration = one(duration), "DURATION" = "30s", "For a client to send its request's headers.";
        idle_timeout: Duration = one(duration), "DURATION" = "2m", "For a client's connection with no request on it, and for a client that stops sending its request or reading its reply.";
        upstream_idle_timeout: Duration = one(duration_or_zero), "DURATION" = "2s", "For an unused connection to the engine. Keep it well under the engine's own, which is often 5s.";
        request_timeout: Option<Duration> = unless_off(duration_or_zero), "DURATION|none" = "none", "For a whole exchange.";
    }
    "Shutdown" => {
        drain_delay: Duration = one(duration_or_zero), "DURATION" = "0s", "How long new connections are still accepted after SIGTERM, for balancers that learn of it late.";
        drain_timeout: Duration = one(duration_or_zero), "DURATION" = "5m", "How long open streams may take to finish.";
        linger: Duration = one(duration_or_zero), "DURATION" = "0s", "How long /metrics stays up after that, for a last scrape.";
    }
    "Bounds" => {
        threads: Option<usize> = optional(count(1..=256)), "COUNT", "Threads that forward traffic. By default the CPU limit, and at most 4.";
        max_connections: usize = one(count(1..=10_000_000)), "COUNT" = "10000", "Client connections, and open requests. Past it, clients get 503.";
        max_header_bytes: usize = one(size), "SIZE" = "64KiB", "For a request's headers. Past it, clients get 431.";
        read_ahead_bytes: usize = one(size), "SIZE" = "256KiB", "How far one reply is read ahead of a slow client, or an upload ahead of the engine.";
        total_read_ahead_bytes: usize = one(size), "SIZE" = "64MiB", "The same for all bodies together.";
        max_observed_bytes: usize = one(size), "SIZE" = "16MiB", "The largest event, non-streamed reply or prompt that is measured, not counting images and vectors.";
        total_event_bytes: usize = one(size), "SIZE" = "64MiB", "Memory for the unfinished events and decompression windows of all streams.";
        total_text_bytes: usize = one(size), "SIZE" = "64MiB", "Memory for prompts and replies that the tokenizer may have to count. Uploads that are still arriving may take half, or max_observed_bytes if that is more.";
        tokenizer_backlog_bytes: usize = one(size), "SIZE" = "32MiB", "How much of that may be queued for the tokenizer.";
    }
}
