//! The server's measurements in Prometheus's format.
//!
//! Labels are bounded: none names a task, a tenant or a worker, and only the busiest queues are named.

use std::collections::BTreeMap;
use std::fmt;

use leasehold_api::{ClusterMeasures, Histogram, Measures, Role, Vitals};
use leasehold_model::{Counts, WorkerState};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub(crate) const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Further queues are summed under the empty name, which no queue can have.
const NAMED_QUEUES: usize = 100;

#[derive(Debug, Default)]
struct QueueReading {
    counts: Counts,
    oldest_ready: f64,
}

/// What is true of the whole cluster. Only the active server reports it, so that sums over replicas hold.
#[derive(Debug)]
struct Cluster {
    queues: BTreeMap<String, QueueReading>,
    workers: Vec<leasehold_model::Worker>,
}

#[derive(Debug)]
struct Reading {
    role: Role,
    vitals: Vitals,
    cluster: Option<Cluster>,
}

pub(super) fn render(Measures { role, vitals, cluster }: Measures) -> String {
    let cluster = cluster.map(|cluster| by_queue(cluster, &vitals));
    let mut registry = Registry::with_prefix("leasehold");
    registry.register_collector(Box::new(Reading { role, vitals, cluster }));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

fn by_queue(ClusterMeasures { queues: mut counted, workers }: ClusterMeasures, vitals: &Vitals) -> Cluster {
    counted.sort_by_key(|(_, counts)| std::cmp::Reverse((counts.unfinished(), counts.total())));
    let mut queues = BTreeMap::<String, QueueReading>::new();
    for (place, (queue, counts)) in counted.into_iter().enumerate() {
        let reading = queues.entry(if place < NAMED_QUEUES { queue } else { String::new() }).or_default();
        counts.iter().for_each(|(state, count)| reading.counts[state] += count);
    }
    for (queue, age) in &vitals.oldest_ready {
        let name = if queues.contains_key(queue) { queue } else { "" };
        if let Some(reading) = queues.get_mut(name) {
            reading.oldest_ready = reading.oldest_ready.max(age.as_secs_f64());
        }
    }
    Cluster { queues, workers }
}

type Labels = Vec<(&'static str, String)>;

struct Writer<'a>(DescriptorEncoder<'a>);

impl Writer<'_> {
    fn gauge(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        mut values: impl Iterator<Item = (Labels, f64)>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        values.try_for_each(|(labels, value)| metric.encode_family(&labels)?.encode_gauge(&value))
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.0
            .encode_descriptor(name, help, None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&value, None)
    }

    fn counters<'v>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'v str, u64)>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        values.into_iter().try_for_each(|(word, value)| {
            metric.encode_family(&[(label, word)])?.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) -> fmt::Result {
        let buckets = histogram
            .buckets()
            .map(|(bound, count)| (bound.map_or(f64::INFINITY, |bound| bound.as_secs_f64()), count));
        let buckets: Vec<(f64, u64)> = buckets.collect();
        let count = buckets.iter().map(|(_, count)| count).sum();
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        metric.encode_histogram::<NoLabelSet>(histogram.sum().as_secs_f64(), count, &buckets, None)
    }
}

impl Collector for Reading {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut out = Writer(encoder);
        let Vitals { tally, meters, .. } = &self.vitals;
        out.gauge("active", "1 if this server schedules.", matches!(self.role, Role::Active(_)).into())?;
        out.gauge(
            "store_up",
            "0 while this server cannot use the store.",
            (!matches!(self.role, Role::StoreDown(_))).into(),
        )?;
        if let Role::Active(epoch) | Role::Standby(epoch, _) = self.role {
            out.gauge("epoch", "Grows each time that a server becomes active.", epoch.0 as f64)?;
        }

        let finished = meters
            .finished
            .iter()
            .filter(|(state, _)| state.is_final())
            .map(|(state, count)| (state.as_str(), count));
        out.counters("tasks_finished", "Tasks that have become final.", "state", finished)?;
        out.histogram(
            "task_wait_seconds",
            "From a task's being ready to the start of an attempt.",
            &meters.waits,
        )?;
        out.histogram("attempt_run_seconds", "From the start of an attempt to its end.", &meters.runs)?;
        out.histogram("commit_seconds", "How long a commit to the store takes.", &meters.commits)?;
        out.counter("leases_lost", "Attempts that ended as lost.", tally.lost)?;
        out.counter(
            "leases_reconnected",
            "Leases that their workers came back for in time.",
            tally.reconnected,
        )?;
        out.counter("leases_reclaimed", "Lost attempts that their workers got back.", tally.reclaimed)?;
        let swept = [
            ("closed", tally.swept_closed),
            ("stopped", tally.swept_stopped),
            ("adopted", tally.swept_adopted),
        ];
        out.counters("sweep_repairs", "Disagreements that the sweep has settled.", "action", swept)?;
        self.cluster.as_ref().map_or(Ok(()), |cluster| cluster.write(&mut out))
    }
}

impl Cluster {
    fn write(&self, out: &mut Writer<'_>) -> fmt::Result {
        let tasks = self.queues.iter().flat_map(|(queue, reading)| {
            let labels = move |state: leasehold_model::TaskState| {
                vec![("queue", queue.clone()), ("state", state.to_string())]
            };
            reading.counts.iter().map(move |(state, count)| (labels(state), count as f64))
        });
        out.gauges("tasks", "The retained tasks.", tasks)?;
        let ages =
            self.queues.iter().map(|(queue, reading)| (vec![("queue", queue.clone())], reading.oldest_ready));
        out.gauges(
            "oldest_ready_task_age_seconds",
            "How long the oldest task in line has been ready.",
            ages,
        )?;
        let workers = WorkerState::ALL.iter().map(|&state| {
            (
                vec![("state", state.to_string())],
                self.workers.iter().filter(|worker| worker.state == state).count() as f64,
            )
        });
        out.gauges("workers", "The workers that are connected or expected back.", workers)?;
        let slots = self.workers.iter().map(|worker| f64::from(worker.slots)).sum();
        out.gauge("slots", "The slots of those workers.", slots)
    }
}
