//! Every setting, defined once. Flags, variables, file keys, help and the reference come from here.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Single,
    /// True or false; a bare flag means true.
    Switch,
    /// An array in the file, and separated by commas elsewhere.
    List,
    /// A table in the file, and `name=value` pairs separated by commas elsewhere.
    Table,
}

#[derive(Debug)]
pub struct Setting {
    pub key: &'static str,
    pub group: &'static str,
    pub kind: Kind,
    /// What the help calls its value.
    pub value: &'static str,
    pub default: Option<&'static str>,
    /// The first sentence stands alone in `-h`.
    pub help: &'static str,
}

impl Setting {
    pub fn find(key: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.key == key)
    }

    /// Without its dashes.
    pub fn flag(&self) -> String {
        self.key.replace('_', "-")
    }

    pub fn variable(&self) -> String {
        format!("TOKTACH_{}", self.key.to_ascii_uppercase())
    }

    /// Whether a change to it in the file takes effect without a restart.
    pub fn reloads(&self) -> bool {
        self.group == RELOADED
    }
}

const RELOADED: &str = "Reloaded while running";

macro_rules! settings {
    ($($group:expr => { $($key:ident: $kind:ident $value:literal $(= $default:literal)?, $help:literal;)* })*) => {
        pub static SETTINGS: &[Setting] = &[$($(Setting {
            key: stringify!($key),
            group: $group,
            kind: Kind::$kind,
            value: $value,
            default: settings!(@default $($default)?),
            help: $help,
        },)*)*];
    };
    (@default) => { None };
    (@default $default:literal) => { Some($default) };
}

settings! {
    "Main settings" => {
        upstream: Single "URL", "The inference server. Required. It is the only host that traffic is sent to.";
        listen: Single "ADDR" = "127.0.0.1:8650", "Where clients connect. Every path is forwarded. `:8650` means all interfaces.";
        admin_listen: Single "ADDR" = "127.0.0.1:8651", "Where /metrics and the live page are. Also /healthz and /readyz.";
        tokenizer: Single "NAME|PATH|none" = "o200k_base", "Counts when the engine does not. One of o200k_base, cl100k_base, a tokenizer.json or its folder, a model in the local Hugging Face cache, or none.";
        count: Single "engine|tokenizer" = "engine", "Whose token counts win. With `tokenizer`, speeds are in its tokens too, which makes models comparable.";
        stall_after: Single "DURATION" = "10s", "Silence that counts as a stall. It applies to a stream that has begun decoding.";
        otlp_endpoint: Single "URL", "Base URL of an OTLP collector. The standard OTEL_* variables work too.";
        request_log: Single "PATH|-", "Write one JSON line per request. `-` is standard output.";
        config: Single "FILE", "A TOML file of settings. Not itself a key in the file.";
    }
    RELOADED => {
        measure: Switch "BOOL" = "true", "With false, traffic passes and nothing is measured.";
        slo_output_speed: Single "TOKENS/S" = "20", "The output speed that a good request reaches.";
        slo_ttft: Single "DURATION" = "1s", "The time to first token that a good request stays within.";
        models: List "PATTERN", "Model names that may become labels, after aliases; `*` is a wildcard. Others count as __other__. Any name may if none is listed.";
        aliases: Table "PATTERN=LABEL", "Labels for model names as clients send them.";
        log_level: Single "LEVEL" = "info", "One of off, error, warn, info, debug and trace.";
    }
    "Measurement" => {
        tokenizers: Table "PATTERN=TOKENIZER", "A tokenizer per model name in the request. The most specific pattern wins.";
        routes: Table "PATH=API", "Further inference routes, by the ending of their path.";
        stall_waiting_after: Single "DURATION" = "1m", "The wait for a first token that counts as a stall.";
        max_models: Single "COUNT" = "64", "How many model labels there can be.";
        buckets: Table "HISTOGRAM=BOUNDS", "Classic bucket bounds that replace a histogram's own: an array in the file, separated by spaces elsewhere.";
    }
    "Deployment facts" => {
        engine: Single "TEXT", "The engine and its version, such as vllm-0.11.";
        hardware: Single "TEXT", "Such as H100.";
        precision: Single "TEXT", "Such as fp8.";
        gpus: Single "COUNT", "How many GPUs the engine uses, for tokens per second per GPU.";
    }
    "Export" => {
        otlp_protocol: Single "http|grpc", "HTTP, or gRPC on port 4317, unless this or the standard variables say otherwise.";
        otlp_headers: Table "NAME=VALUE", "Headers for the collector. Their values are never printed.";
        otlp_ca: Single "FILE", "PEM roots to trust for the collector, instead of the system's.";
        otlp_interval: Single "DURATION", "Time between exports: 15s unless this or the standard variables say otherwise.";
        traces: Switch "BOOL", "Also export a span per request. Off unless this or the standard variables ask for it.";
        log_headers: List "NAME", "Request headers to copy into the request log, such as a tenant's. Credentials are refused.";
        log_format: Single "text|json" = "text", "The form of the sidecar's own log, on standard error.";
    }
    "Proxy" => {
        upstream_ca: Single "FILE", "PEM roots to trust for an HTTPS upstream, instead of the system's.";
        upstream_protocol: Single "auto|http1|http2" = "auto", "Auto negotiates over TLS. In clear text it uses HTTP/1.1, and HTTP/2 for gRPC.";
        host_header: Single "auto|upstream|client|HOST" = "auto", "The Host that the engine sees. Auto keeps the client's when both the listener and the engine are on loopback, and otherwise sends the upstream's.";
        forwarded_headers: Switch "BOOL" = "false", "Add X-Forwarded-For, X-Forwarded-Host, X-Forwarded-Proto and Via.";
        tls_cert: Single "FILE", "A PEM certificate chain, to serve clients over TLS.";
        tls_key: Single "FILE", "Its PEM private key.";
        connect_timeout: Single "DURATION" = "5s", "For connecting to the engine.";
        header_timeout: Single "DURATION" = "30s", "For a client to send its request's headers.";
        idle_timeout: Single "DURATION" = "2m", "For a client's connection with no request on it, and for a client that stops sending its request or reading its reply.";
        upstream_idle_timeout: Single "DURATION" = "2s", "For an unused connection to the engine. Keep it well under the engine's own, which is often 5s.";
        request_timeout: Single "DURATION|none" = "none", "For a whole exchange.";
    }
    "Shutdown" => {
        drain_delay: Single "DURATION" = "0s", "How long new connections are still accepted after SIGTERM, for balancers that learn of it late.";
        drain_timeout: Single "DURATION" = "5m", "How long open streams may take to finish.";
        linger: Single "DURATION" = "0s", "How long /metrics stays up after that, for a last scrape.";
    }
    "Bounds" => {
        threads: Single "COUNT", "Threads that forward traffic. By default the CPU limit, and at most 4.";
        max_connections: Single "COUNT" = "10000", "Client connections, and open requests. Past it, clients get 503.";
        max_header_bytes: Single "SIZE" = "64KiB", "For a request's headers. Past it, clients get 431.";
        read_ahead_bytes: Single "SIZE" = "256KiB", "How far one reply is read ahead of a slow client, or an upload ahead of the engine.";
        total_read_ahead_bytes: Single "SIZE" = "64MiB", "The same for all bodies together.";
        max_observed_bytes: Single "SIZE" = "16MiB", "The largest event, non-streamed reply or prompt that is measured, not counting images and vectors.";
        total_event_bytes: Single "SIZE" = "64MiB", "Memory for the unfinished events and decompression windows of all streams.";
        total_text_bytes: Single "SIZE" = "64MiB", "Memory for prompts and replies that the tokenizer may have to count.";
        tokenizer_backlog_bytes: Single "SIZE" = "32MiB", "How much of that may be queued for the tokenizer.";
    }
}
