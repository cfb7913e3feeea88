//! The standard `OTEL_*` variables, as far as they concern a sender of spans.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::Sampling;
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Url};

/// Where spans go, and which.
#[derive(Clone, Debug)]
pub struct Collector {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Duration,
    /// The authorities to trust in place of the system's.
    pub(super) certificates: Vec<Certificate>,
    /// What describes the sender.
    pub(super) resource: BTreeMap<String, String>,
    pub(crate) sampling: Sampling,
}

/// Gives a variable's value. One that is empty counts as absent.
struct Variables<F>(F);

impl<F: Fn(&str) -> Option<String>> Variables<F> {
    fn get(&self, name: &str) -> Option<(String, String)> {
        let value = self.0(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())?;
        Some((name.into(), value))
    }

    /// A setting of the exporter, for which traces may have one of their own.
    fn of_exporter(&self, setting: &str) -> Option<(String, String)> {
        self.get(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    }

    fn url(&self) -> Result<Option<Url>, String> {
        let is_off =
            self.get("OTEL_SDK_DISABLED").is_some_and(|(_, value)| value.eq_ignore_ascii_case("true"));
        let is_named =
            self.get("OTEL_TRACES_EXPORTER").map(|(_, list)| list.split(',').any(|it| it.trim() == "otlp"));
        let other =
            self.get("OTEL_TRACES_EXPORTER").filter(|(_, list)| is_named == Some(false) && list != "none");
        if let Some((name, _)) = other.filter(|_| !is_off && self.of_exporter("ENDPOINT").is_some()) {
            return Err(format!("{name}: use otlp, or none"));
        }
        let usual = || (is_named == Some(true)).then(|| (String::new(), "http://localhost:4318".to_owned()));
        let endpoint =
            self.of_exporter("ENDPOINT").or_else(usual).filter(|_| !is_off && is_named != Some(false));
        let Some((name, text)) = endpoint else { return Ok(None) };
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| format!("{name}: write it like http://localhost:4318"))?;
        if !name.contains("TRACES") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        Ok(Some(url))
    }

    fn sampling(&self) -> Result<Sampling, String> {
        let sampler =
            self.get("OTEL_TRACES_SAMPLER").map_or("parentbased_always_on".into(), |it| it.1.to_lowercase());
        let rule = sampler.strip_prefix("parentbased_");
        let ratio = match (rule.unwrap_or(&sampler), self.get("OTEL_TRACES_SAMPLER_ARG")) {
            ("always_on", _) | ("traceidratio", None) => 1.0,
            ("always_off", _) => 0.0,
            ("traceidratio", Some((name, text))) => (text.parse().ok())
                .filter(|ratio: &f64| (0.0..=1.0).contains(ratio))
                .ok_or_else(|| format!("{name}: write a number from 0 to 1"))?,
            _ => {
                let known = "always_on, always_off or traceidratio, with or without parentbased_ before it";
                return Err(format!("OTEL_TRACES_SAMPLER: use {known}"));
            }
        };
        Ok(Sampling { follows_parent: rule.is_some(), per_million: (ratio * 1e6).round() as u32 })
    }
}

/// The message quotes nothing, since headers hold secrets.
fn pairs(variable: Option<(String, String)>) -> Result<BTreeMap<String, String>, String> {
    let Some((name, list)) = variable else { return Ok(BTreeMap::new()) };
    let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair = |entry: &str| entry.split_once('=').and_then(|(key, value)| decode(key).zip(decode(value)));
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    entries
        .map(pair)
        .collect::<Option<_>>()
        .ok_or_else(|| format!("{name}: write it like name=value,other=value"))
}

fn headers(variable: Option<(String, String)>) -> Result<HeaderMap, String> {
    let header = |(name, value): (String, String)| {
        let (name, mut value) = (HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?);
        value.set_sensitive(true);
        Some((name, value))
    };
    let name = variable.as_ref().map(|(name, _)| name.clone()).unwrap_or_default();
    let headers = pairs(variable)?.into_iter().map(header).collect::<Option<_>>();
    headers.ok_or_else(|| format!("{name}: an entry has a character that no header may have"))
}

fn certificates((name, path): (String, String)) -> Result<Vec<Certificate>, String> {
    let pem = std::fs::read(&path).map_err(|error| format!("{name}: cannot read {path}: {error}"))?;
    let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| format!("{name}: {path} has no certificate in PEM"))
}

impl Collector {
    /// What the variables ask for, which is nothing unless they name an endpoint or the exporter `otlp`.
    pub fn from_variables(read: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let variables = Variables(read);
        let Some(url) = variables.url()? else { return Ok(None) };
        if let Some((name, _)) =
            variables.of_exporter("PROTOCOL").filter(|(_, value)| !value.starts_with("http/"))
        {
            return Err(format!("{name}: use http/protobuf, which a collector usually takes on port 4318"));
        }
        let timeout = match variables.of_exporter("TIMEOUT") {
            None => 10_000,
            Some((name, text)) => (text.parse().ok().filter(|millis: &u32| *millis > 0))
                .ok_or_else(|| format!("{name}: write a number of milliseconds, such as 10000"))?,
        };
        let mut resource = pairs(variables.get("OTEL_RESOURCE_ATTRIBUTES"))?;
        resource.extend(variables.get("OTEL_SERVICE_NAME").map(|(_, name)| ("service.name".into(), name)));
        resource.entry("service.name".into()).or_insert_with(|| "leasehold".into());
        Ok(Some(Self {
            url,
            headers: headers(variables.of_exporter("HEADERS"))?,
            timeout: Duration::from_millis(timeout.into()),
            certificates: variables
                .of_exporter("CERTIFICATE")
                .map(certificates)
                .transpose()?
                .unwrap_or_default(),
            resource,
            sampling: variables.sampling()?,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: &str = "EXPORTER_OTLP_ENDPOINT=http://c:1/base/";

    /// Each is given without its `OTEL_`.
    fn read(variables: &[&str]) -> Result<Option<Collector>, String> {
        Collector::from_variables(|name| {
            let start = format!("{}=", name.strip_prefix("OTEL_")?);
            variables.iter().find_map(|variable| variable.strip_prefix(&start)).map(Into::into)
        })
    }

    fn url(variables: &[&str]) -> Option<String> {
        read(variables).unwrap().map(|collector| collector.url.into())
    }

    #[test]
    fn nothing_is_sent_unless_it_is_asked_for() {
        assert_eq!(url(&["SERVICE_NAME=a", "EXPORTER_OTLP_ENDPOINT=", "EXPORTER_OTLP_PROTOCOL=grpc"]), None);
        assert_eq!(url(&[ENDPOINT, "SDK_DISABLED=True"]), None);
        assert_eq!(url(&[ENDPOINT, "TRACES_EXPORTER=none"]), None);
    }

    #[test]
    fn only_the_common_endpoint_gets_a_path() {
        assert_eq!(url(&[ENDPOINT]).unwrap(), "http://c:1/base/v1/traces");
        assert_eq!(url(&[ENDPOINT, "EXPORTER_OTLP_TRACES_ENDPOINT=http://d/own"]).unwrap(), "http://d/own");
        assert_eq!(url(&["TRACES_EXPORTER=console, otlp"]).unwrap(), "http://localhost:4318/v1/traces");
    }

    #[test]
    fn lists_and_samplers_are_read() {
        let collector = read(&[
            ENDPOINT,
            "EXPORTER_OTLP_HEADERS=Authorization=Basic%20a==, x=y,",
            "RESOURCE_ATTRIBUTES=service.name=a,zone=b",
            "SERVICE_NAME=c",
            "TRACES_SAMPLER=traceidratio",
            "TRACES_SAMPLER_ARG=0.25",
        ]);
        let Collector { headers, resource, sampling, .. } = collector.unwrap().unwrap();
        assert_eq!(headers["authorization"], "Basic a==");
        assert_eq!(Vec::from_iter(resource.into_values()), ["c", "b"]);
        assert_eq!(sampling, Sampling { follows_parent: false, per_million: 250_000 });
    }

    #[test]
    fn a_bad_value_is_named_and_not_quoted() {
        let bad = [
            "EXPORTER_OTLP_TRACES_ENDPOINT=secret:4317",
            "EXPORTER_OTLP_PROTOCOL=grpc",
            "EXPORTER_OTLP_HEADERS=secret",
            "EXPORTER_OTLP_HEADERS=a b=secret",
            "EXPORTER_OTLP_TIMEOUT=10s",
            "EXPORTER_OTLP_CERTIFICATE=/dev/null",
            "TRACES_SAMPLER=xray",
            "TRACES_EXPORTER=otpl",
        ];
        for variable in bad {
            let message = read(&[ENDPOINT, variable]).unwrap_err();
            let name = variable.split('=').next().unwrap();
            assert!(message.contains(name) && !message.contains("secret"), "{message}");
        }
    }
}
