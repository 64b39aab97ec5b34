//! Works out where to export to, from toktach's own settings and the standard `OTEL_*` variables.

use std::str::FromStr;
use std::time::Duration;

use url::Url;

use super::settings::{Destination, Headers, Plan, Protocol, Settings, Signal};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const GRPC_PORT: u16 = 4317;
const HTTP_PORT: u16 = 4318;

/// A variable that is set and not blank.
struct Variable {
    name: String,
    value: String,
}

impl Variable {
    fn invalid(&self, problem: &str) -> String {
        format!("{}: {problem}", self.name)
    }

    fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    fn parse<T: FromStr<Err = String>>(self) -> Result<T, String> {
        let parsed = self.value.parse();
        parsed.map_err(|problem: String| self.invalid(&problem))
    }

    fn milliseconds(self) -> Result<Duration, String> {
        let problem = format!("`{}` is not a number of milliseconds above 0", self.value);
        match self.value.parse::<u32>() {
            Ok(count @ 1..) => Ok(Duration::from_millis(count.into())),
            _ => Err(self.invalid(&problem)),
        }
    }
}

/// The variables, as they apply to one signal.
struct Environment<'a> {
    variable: &'a dyn Fn(&str) -> Option<String>,
    signal: Signal,
}

impl Environment<'_> {
    fn get(&self, name: &str) -> Option<Variable> {
        let name = name.to_ascii_uppercase();
        let value = (self.variable)(&name)?.trim().to_owned();
        (!value.is_empty()).then_some(Variable { name, value })
    }

    fn own(&self, option: &str) -> Option<Variable> {
        self.get(&format!("OTEL_EXPORTER_OTLP_{}_{option}", self.signal))
    }

    fn shared(&self, option: &str) -> Option<Variable> {
        self.get(&format!("OTEL_EXPORTER_OTLP_{option}"))
    }

    fn option(&self, option: &str) -> Option<Variable> {
        self.own(option).or_else(|| self.shared(option))
    }
}

impl Settings {
    /// `None` if nothing is to be exported. `variable` looks one up in the environment.
    pub fn resolve(
        &self,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Plan>, String> {
        let variable = &variable;
        let [env, traces_env] =
            [Signal::Metrics, Signal::Traces].map(|signal| Environment { variable, signal });
        if env.get("OTEL_SDK_DISABLED").is_some_and(|v| v.is("true")) {
            return Ok(None);
        }
        let metrics = self.destination(&env)?;
        let traces = self.destination(&traces_env)?;
        if metrics.is_none() && traces.is_none() {
            return Ok(None);
        }
        let interval = match (self.interval, env.get("OTEL_METRIC_EXPORT_INTERVAL")) {
            (Some(interval), _) => interval,
            (None, Some(variable)) => variable.milliseconds()?,
            (None, None) => DEFAULT_INTERVAL,
        };
        let temporality = env.own("TEMPORALITY_PREFERENCE");
        let aggregation = env.own("DEFAULT_HISTOGRAM_AGGREGATION");
        Ok(Some(Plan {
            metrics,
            traces,
            interval,
            temporality: temporality
                .and_then(|name| name.value.to_lowercase().parse().ok())
                .unwrap_or_default(),
            exponential_histograms: aggregation
                .is_some_and(|name| name.is("base2_exponential_bucket_histogram")),
            service_name: env.get("OTEL_SERVICE_NAME").map(|name| name.value),
        }))
    }

    fn destination(&self, env: &Environment) -> Result<Option<Destination>, String> {
        if !self.wants(env)? {
            return Ok(None);
        }
        let protocol = match (self.protocol, env.option("PROTOCOL")) {
            (None, Some(variable)) => Some(variable.parse()?),
            (protocol, _) => protocol,
        };
        let (url, protocol) = self.locate(protocol, env)?;

        let from_env = env.option("HEADERS").map(Variable::parse);
        let mut headers: Headers = from_env.transpose()?.unwrap_or_default();
        headers.0.extend(self.headers.0.clone());
        let timeout = env.option("TIMEOUT").map(Variable::milliseconds);
        let file = |option| env.option(option);
        let identity = match (file("CLIENT_CERTIFICATE"), file("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some((certificate.value.into(), key.value.into())),
            (Some(half), None) | (None, Some(half)) => {
                return Err(half.invalid("a client certificate needs its key too"));
            }
            (None, None) => None,
        };
        Ok(Some(Destination {
            signal: env.signal,
            url,
            protocol,
            headers,
            timeout: timeout.transpose()?.unwrap_or(DEFAULT_TIMEOUT),
            gzip: env.option("COMPRESSION").is_some_and(|v| v.is("gzip")),
            ca: (self.ca.clone()).or_else(|| file("CERTIFICATE").map(|path| path.value.into())),
            identity,
        }))
    }

    fn wants(&self, env: &Environment) -> Result<bool, String> {
        let exporters = env.get(&format!("OTEL_{}_EXPORTER", env.signal));
        let named = exporters.map(|list| {
            let mut names = list.value.split(',');
            names.any(|name| name.trim().eq_ignore_ascii_case("otlp"))
        });
        let has_endpoint = self.endpoint.is_some() || env.option("ENDPOINT").is_some();
        match (env.signal, self.traces) {
            (Signal::Metrics, _) => Ok(named.unwrap_or(has_endpoint)),
            (Signal::Traces, Some(true)) if !has_endpoint && named != Some(true) => {
                Err("traces: spans have nowhere to go; set otlp_endpoint too".into())
            }
            (Signal::Traces, Some(on)) => Ok(on),
            (Signal::Traces, None) => Ok(named.unwrap_or(env.own("ENDPOINT").is_some())),
        }
    }

    fn locate(
        &self,
        protocol: Option<Protocol>,
        env: &Environment,
    ) -> Result<(Url, Protocol), String> {
        let setting = |value: String| Variable {
            name: "otlp_endpoint".to_owned(),
            value,
        };
        let own = env.own("ENDPOINT");
        let (endpoint, is_base) = match (&self.endpoint, own, env.shared("ENDPOINT")) {
            (Some(base), ..) => (setting(base.trim().to_owned()), true),
            (None, Some(exact), _) => (exact, false),
            (None, None, Some(base)) => (base, true),
            (None, None, None) => {
                let port = match protocol {
                    Some(Protocol::Grpc) => GRPC_PORT,
                    _ => HTTP_PORT,
                };
                (setting(format!("http://localhost:{port}")), true)
            }
        };
        let protocol = protocol.unwrap_or(match parse_url(&endpoint, false)?.port() {
            Some(GRPC_PORT) => Protocol::Grpc,
            _ => Protocol::Http,
        });
        let tls = self.implies_tls(protocol, env);
        let mut url = parse_url(&endpoint, tls)?;
        if protocol == Protocol::Http && is_base {
            // People also paste the URL of one signal as the base.
            let base = url.path().trim_end_matches('/');
            let base = base.trim_end_matches("/v1/metrics");
            let base = base.trim_end_matches("/v1/traces");
            url.set_path(&format!("{base}/v1/{}", env.signal));
        }
        Ok((url, protocol))
    }

    /// For an endpoint without a scheme.
    fn implies_tls(&self, protocol: Protocol, env: &Environment) -> bool {
        let is_set = |option| env.option(option).is_some();
        let has_certificate = is_set("CERTIFICATE") || is_set("CLIENT_CERTIFICATE");
        // The standard has a variable's gRPC endpoint use TLS unless it is told not to.
        let by_standard = self.endpoint.is_none() && protocol == Protocol::Grpc;
        let insecure = env.option("INSECURE").is_some_and(|v| v.is("true"));
        self.ca.is_some() || ((has_certificate || by_standard) && !insecure)
    }
}

fn parse_url(endpoint: &Variable, tls_by_default: bool) -> Result<Url, String> {
    let shown = endpoint.value.split('?').next().unwrap_or_default();
    if shown.contains('@') {
        let problem = "the URL holds credentials; give them in otlp_headers instead";
        return Err(endpoint.invalid(problem));
    }
    let scheme = match (shown.contains("://"), tls_by_default) {
        (true, _) => "",
        (false, true) => "https://",
        (false, false) => "http://",
    };
    let host = if shown.starts_with(':') {
        "localhost"
    } else {
        ""
    };
    let url = Url::parse(&format!("{scheme}{host}{}", endpoint.value)).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| {
            let problem = format!("`{shown}` is not a URL such as http://collector:{HTTP_PORT}");
            endpoint.invalid(&problem)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(url: &str) -> Settings {
        Settings {
            endpoint: Some(url.to_owned()),
            ..Settings::default()
        }
    }

    /// Variables are written `NAME=value`, with `*` for `OTEL_EXPORTER_OTLP_`.
    fn resolve(settings: &Settings, variables: &[&str]) -> Result<Option<Plan>, String> {
        settings.resolve(|name| {
            let prefix = format!("{}=", name.replace("OTEL_EXPORTER_OTLP_", "*"));
            let value = variables.iter().find_map(|v| v.strip_prefix(&prefix));
            value.map(str::to_owned)
        })
    }

    fn describe(settings: &Settings, variables: &[&str]) -> String {
        match resolve(settings, variables) {
            Ok(Some(plan)) => plan.to_string().replace(" every 15s", ""),
            Ok(None) => "off".to_owned(),
            Err(error) => error,
        }
    }

    #[test]
    fn endpoints_work_as_people_type_them() {
        for (typed, expected) in [
            ("http://c:4318", "http://c:4318/v1/metrics over http"),
            ("c:4318/", "http://c:4318/v1/metrics over http"),
            (":4318", "http://localhost:4318/v1/metrics over http"),
            (
                "https://c/otlp/v1/metrics",
                "https://c/otlp/v1/metrics over http",
            ),
            (
                "https://c/otlp?key=secret",
                "https://c/otlp/v1/metrics over http",
            ),
            ("c:4317", "http://c:4317/ over grpc"),
        ] {
            assert_eq!(
                describe(&endpoint(typed), &[]),
                format!("metrics to {expected}")
            );
        }
        for typed in ["grpc://c:4317", "c:port", "http://", "c:99999", "a b"] {
            assert!(
                describe(&endpoint(typed), &[]).contains("is not a URL"),
                "{typed}"
            );
        }
    }

    #[test]
    fn the_standard_variables_choose_the_signals() {
        let metrics = "metrics to http://c/v1/metrics over http";
        let traces = "traces to http://c/v1/traces over http";
        let base = "*ENDPOINT=http://c";
        let cases: [(&[&str], &str); 9] = [
            (&[], "off"),
            (&["*ENDPOINT= "], "off"),
            (&[base], metrics),
            (&[base, "OTEL_SDK_DISABLED=TRUE"], "off"),
            (&[base, "OTEL_METRICS_EXPORTER=none"], "off"),
            (
                &[
                    base,
                    "OTEL_METRICS_EXPORTER=none",
                    "OTEL_TRACES_EXPORTER=otlp",
                ],
                traces,
            ),
            (
                &["*TRACES_ENDPOINT=http://t/x"],
                "traces to http://t/x over http",
            ),
            (
                &["*ENDPOINT=c:1", "*PROTOCOL=grpc"],
                "metrics to https://c:1/ over grpc",
            ),
            (
                &["*ENDPOINT=c:1", "*PROTOCOL=grpc", "*INSECURE=true"],
                "metrics to http://c:1/ over grpc",
            ),
        ];
        for (variables, expected) in cases {
            assert_eq!(
                describe(&Settings::default(), variables),
                expected,
                "{variables:?}"
            );
        }
    }

    #[test]
    fn an_endpoint_without_a_scheme_gets_tls_wherever_that_is_implied() {
        let with_ca = |settings| Settings {
            ca: Some("ca.pem".into()),
            ..settings
        };
        let unset = Settings::default;
        let (ca, insecure) = ("*CERTIFICATE=ca.pem", "*INSECURE=true");
        let (certificate, key) = ("*CLIENT_CERTIFICATE=me.pem", "*CLIENT_KEY=key.pem");
        let cases: [(Settings, &[&str], &str); 11] = [
            (unset(), &["*ENDPOINT=c:4317"], "https"),
            (unset(), &["*METRICS_ENDPOINT=c:4317"], "https"),
            (unset(), &["*ENDPOINT=c:4317", insecure], "http"),
            (unset(), &["*ENDPOINT=c:4318"], "http"),
            (unset(), &["*ENDPOINT=c:4318", ca], "https"),
            (unset(), &["*ENDPOINT=http://c:4317", ca], "http"),
            (with_ca(unset()), &["*ENDPOINT=c:4318"], "https"),
            (endpoint("c:4318"), &[ca], "https"),
            (endpoint("c:4318"), &[certificate, key], "https"),
            (endpoint("c:4318"), &[ca, insecure], "http"),
            (with_ca(endpoint("c:4317")), &[insecure], "https"),
        ];
        for (settings, variables, scheme) in cases {
            let metrics = resolve(&settings, variables).unwrap().unwrap().metrics;
            let url = metrics.unwrap().url;
            assert_eq!(url.scheme(), scheme, "{variables:?}");
        }
    }

    #[test]
    fn settings_beat_variables() {
        let settings = Settings {
            protocol: Some(Protocol::Http),
            headers: "a=Bearer%20mine".parse().unwrap(),
            interval: Some(Duration::from_secs(2)),
            ..endpoint("mine:1")
        };
        let variables = [
            "*METRICS_ENDPOINT=http://theirs",
            "*PROTOCOL=http/json",
            "*HEADERS=a=theirs, b=x=y",
            "OTEL_METRIC_EXPORT_INTERVAL=9000",
        ];
        let plan = resolve(&settings, &variables).unwrap().unwrap();
        assert_eq!(
            plan.to_string(),
            "metrics to http://mine:1/v1/metrics over http every 2s"
        );
        let headers = plan.metrics.unwrap().headers.0;
        assert_eq!([&headers["a"], &headers["b"]], ["Bearer mine", "x=y"]);
    }

    #[test]
    fn errors_name_the_setting_and_no_credential() {
        let assert_named = |settings: Settings, variable: &str, named: &str| {
            let error = resolve(&settings, &[variable]).unwrap_err();
            assert!(error.starts_with(&format!("{named}: ")), "{error}");
            assert!(!error.contains("secret"), "{error}");
        };
        for url in ["http://me:secret@c", "ftp://c?key=secret"] {
            assert_named(endpoint(url), "", "otlp_endpoint");
        }
        for (option, value) in [
            ("HEADERS", "Bearer secret"),
            ("PROTOCOL", "http/json"),
            ("TIMEOUT", "10s"),
            ("CLIENT_KEY", "k.pem"),
        ] {
            let named = format!("OTEL_EXPORTER_OTLP_{option}");
            assert_named(endpoint("c"), &format!("*{option}={value}"), &named);
        }
        let traces_alone = Settings {
            traces: Some(true),
            ..Settings::default()
        };
        assert_named(traces_alone, "", "traces");
        let plan = resolve(&endpoint("c"), &["*HEADERS=key=secret"]);
        assert!(!format!("{plan:?}").contains("secret"));
    }
}
