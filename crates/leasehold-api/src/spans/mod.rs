//! Sending the engine's spans to an OpenTelemetry collector.
//!
//! They wait in a bounded queue in memory, and what does not fit is dropped. So a collector that is slow or down holds
//! up nothing.

mod otlp;
mod settings;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use leasehold_record::{Span, Spanned};
use leasehold_store::Store;
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

pub use self::settings::Collector;
use crate::outbound::{client_for, retry_after, root_cause};
use crate::shares::blocking;

/// The most spans that wait, and the most in one request.
const QUEUE_SPANS: usize = 1 << 18;
const REQUEST_SPANS: usize = 1024;
/// So much of the queue is kept for the spans of jobs, which come last in a burst and which the others hang under.
const KEPT_FOR_JOBS: usize = 1024;
/// How long a span waits for others to share its request.
const DELAY: Duration = Duration::from_millis(500);
/// The pause after a failure doubles from the first of these to the second.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(10)];

/// The commit loop's end of the queue. Once it is dropped, what waits is sent without delay.
pub(crate) struct SpanQueue {
    sender: mpsc::Sender<Box<Span>>,
    export: Arc<Export>,
}

impl SpanQueue {
    pub(crate) fn push(&self, span: Box<Span>) {
        let may_wait = self.sender.capacity() > KEPT_FOR_JOBS || matches!(span.of, Spanned::Job(_));
        if !may_wait || self.sender.try_send(span).is_err() {
            self.export.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// How the sending stands.
#[derive(Default)]
pub(crate) struct Export {
    /// The spans that did not fit, or that the collector has refused.
    pub dropped: AtomicU64,
    /// It is cancelled when the queue has been dropped and is empty.
    pub ended: CancellationToken,
}

/// Starts the sending. It goes on until the queue has been dropped and is empty, or until `halt`.
pub(crate) fn start(
    collector: Collector,
    store: Arc<dyn Store>,
    halt: CancellationToken,
) -> (SpanQueue, Arc<Export>) {
    let ((sender, spans), export) = (mpsc::channel(QUEUE_SPANS), Arc::<Export>::default());
    let shared = export.clone();
    tokio::spawn(async move {
        let _ended = shared.ended.drop_guard_ref();
        halt.run_until_cancelled(run(collector, &*store, spans, &shared)).await
    });
    (SpanQueue { sender, export: export.clone() }, export)
}

async fn run(collector: Collector, store: &dyn Store, mut queue: mpsc::Receiver<Box<Span>>, export: &Export) {
    let mut builder =
        client_for(&collector.url, collector.timeout).default_headers(collector.headers.clone());
    if !collector.certificates.is_empty() {
        builder = builder.tls_certs_only(collector.certificates.clone());
    }
    let client = match blocking(|| builder.build()).await {
        Ok(client) => client,
        Err(error) => return tracing::warn!(cause = root_cause(error), "no spans can be sent"),
    };
    tracing::info!(collector = collector.url.host_str(), "sending spans");
    let mut sender = Sender { client, collector, fault: None };
    while let Some(first) = queue.recv().await {
        let (mut spans, until) = (vec![*first], Instant::now() + DELAY);
        while spans.len() < REQUEST_SPANS
            && let Ok(Some(span)) = timeout_at(until, queue.recv()).await
        {
            spans.push(*span);
        }
        let (mut tasks, mut jobs) = (Vec::new(), Vec::new());
        for span in &spans {
            match span.of {
                Spanned::Task(id) => tasks.push(id.seq()),
                Spanned::Job(id) => jobs.push(id.seq()),
                Spanned::Wait(..) | Spanned::Attempt(..) => {}
            }
        }
        // While the store is away, spans without names are better than none.
        let names = store.names(tasks, jobs).await.unwrap_or_default();
        if !sender.deliver(otlp::encode(&sender.collector.resource, &spans, &names).into()).await {
            export.dropped.fetch_add(spans.len() as u64, Ordering::Relaxed);
        }
    }
}

struct Sender {
    client: Client,
    collector: Collector,
    /// Why the last request has failed, as the log has been told.
    fault: Option<String>,
}

impl Sender {
    /// Posts one body until it is accepted, or is refused in a way that the protocol calls final.
    async fn deliver(&mut self, body: Bytes) -> bool {
        let mut pause = BACKOFF[0];
        loop {
            let request =
                self.client.post(self.collector.url.clone()).header(CONTENT_TYPE, "application/x-protobuf");
            let (cause, asked) = match request.body(body.clone()).send().await {
                Ok(answer) if answer.status().is_success() => {
                    if self.fault.take().is_some() {
                        tracing::info!("spans reach the collector again");
                    }
                    return true;
                }
                Ok(answer) => {
                    let may_repeat = matches!(answer.status().as_u16(), 429 | 502..=504);
                    (format!("it answered {}", answer.status()), may_repeat.then(|| retry_after(&answer)))
                }
                Err(error) => (root_cause(error), Some(Duration::ZERO)),
            };
            if self.fault.as_ref() != Some(&cause) {
                let fate = if asked.is_some() { "wait" } else { "are dropped" };
                tracing::warn!(cause, "spans {fate}: check the collector and OTEL_EXPORTER_OTLP_ENDPOINT");
                self.fault = Some(cause);
            }
            let Some(asked) = asked else { return false };
            sleep(pause.max(asked).min(BACKOFF[1])).await;
            pause = (2 * pause).min(BACKOFF[1]);
        }
    }
}
