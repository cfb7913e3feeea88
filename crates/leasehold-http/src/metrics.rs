//! The server's measurements in Prometheus's format.
//!
//! Labels are bounded: none names a task or a worker, and only the busiest queues and the first schedules are named.

use std::collections::BTreeMap;
use std::fmt;

use leasehold_api::{FleetMeasures, Histogram, Measures, QueueMeasures, Role, Vitals};
use leasehold_model::{Counts, Schedule, ScheduleOutcome, TaskState, Timestamp};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub(crate) const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug)]
struct Reading(Measures);

pub(crate) fn render(measures: Measures) -> String {
    let mut registry = Registry::with_prefix("leasehold");
    registry.register_collector(Box::new(Reading(measures)));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
    text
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
        let Measures { role, vitals, commit_pending, set_aside, dropped_spans, reads, files, queues, fleet } =
            &self.0;
        let Vitals { rare_events, meters, .. } = vitals;
        out.gauge("active", "1 if this server schedules.", matches!(role, Role::Active(_)).into())?;
        out.gauge(
            "store_up",
            "0 while this server cannot use the store.",
            (!matches!(role, Role::StoreDown(_))).into(),
        )?;
        if let Role::Active(epoch) | Role::Standby(epoch, _) = role {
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
        let pending = commit_pending.as_secs_f64();
        out.gauge("commit_pending_seconds", "How long the commit that is under way has taken.", pending)?;
        out.counter("leases_lost", "Attempts that ended as lost.", rare_events.lost)?;
        out.counter(
            "leases_reconnected",
            "Leases that their workers came back for in time.",
            rare_events.reconnected,
        )?;
        out.counter("leases_reclaimed", "Lost attempts that their workers got back.", rare_events.reclaimed)?;
        let swept = [
            ("closed", rare_events.swept_closed),
            ("stopped", rare_events.swept_stopped),
            ("adopted", rare_events.swept_adopted),
        ];
        out.counters("sweep_repairs", "Disagreements that the sweep has settled.", "action", swept)?;
        out.counter("dispatch_tries", "How often dispatch has tried to start a task.", meters.tries)?;
        out.counter("leases_ahead", "Leases granted before their workers had a slot.", meters.granted_ahead)?;
        out.counter("leases_withdrawn", "Those that came back without a start.", meters.withdrawn)?;
        out.counter("saves", "Names that attempts have saved or replaced, by any verb.", meters.saves)?;
        out.counter("messages", "Messages that have been sent to tasks.", meters.messages)?;
        let lookups = [("hit", meters.cache_hits), ("miss", meters.cache_misses)];
        out.counters("cache_lookups", "Tasks that have been looked up in the cache.", "result", lookups)?;
        let moved = [
            ("received", files.received_bytes),
            ("sent", files.sent_bytes),
            ("collected", files.collected_bytes),
        ];
        out.counters("blob_bytes", "Bytes of blobs that have come, gone out or been deleted.", "way", moved)?;
        out.counter("blob_sweeps", "Sweeps for unused blobs that have come to their end.", files.sweeps)?;
        if matches!(role, Role::Active(_)) {
            out.gauge("blobs_stored_bytes", "What all tenants' blobs count as.", files.stored_bytes as f64)?;
        }
        let suspended = vitals.suspended as f64;
        out.gauge(
            "tasks_suspended",
            "Tasks that wait without a slot, and approvals whose turn has come.",
            suspended,
        )?;
        let bytes = vitals.unfinished_bytes as f64;
        out.gauge("unfinished_bytes", "The memory that counts against --max-unfinished-bytes.", bytes)?;
        out.gauge(
            "records_set_aside",
            "Stored records that this server has found unreadable.",
            *set_aside as f64,
        )?;
        out.counter(
            "spans_dropped",
            "Spans that found no room, or that the collector refused.",
            *dropped_spans,
        )?;
        let reads = [("lookup", reads.lookups), ("scan", reads.scans), ("grant", reads.for_grants)];
        out.counters("store_reads", "Reads of the store that requests have caused.", "kind", reads)?;
        if let Some(queues) = queues {
            write_queues(&mut out, queues, vitals)?;
        }
        fleet.as_ref().map_or(Ok(()), |fleet| write_fleet(&mut out, fleet))
    }
}

/// The queues that are not named are summed under the empty name, which no queue can have.
fn write_queues(out: &mut Writer<'_>, queues: &QueueMeasures, vitals: &Vitals) -> fmt::Result {
    let named = queues.busiest.iter().map(|(queue, counts)| (queue.as_str(), counts));
    let counted: BTreeMap<&str, &Counts> =
        named.chain(queues.others.iter().map(|counts| ("", counts))).collect();
    let tasks = counted.iter().flat_map(|(queue, counts)| {
        let labels = move |state: TaskState| vec![("queue", queue.to_string()), ("state", state.to_string())];
        counts.iter().map(move |(state, count)| (labels(state), count as f64))
    });
    out.gauges("tasks", "The retained tasks.", tasks)?;
    let startable = (queues.busiest.iter().zip(&queues.startable))
        .map(|((queue, _), count)| (vec![("queue", queue.clone())], *count as f64));
    out.gauges("startable_tasks", "The tasks that a new worker could start now.", startable)?;

    let mut ages: BTreeMap<&str, f64> = counted.keys().map(|queue| (*queue, 0.0)).collect();
    for (queue, age) in &vitals.oldest_ready {
        let name = if counted.contains_key(queue.as_str()) { queue } else { "" };
        if let Some(oldest) = ages.get_mut(name) {
            *oldest = oldest.max(age.as_secs_f64());
        }
    }
    let ages = ages.into_iter().map(|(queue, age)| (vec![("queue", queue.to_owned())], age));
    out.gauges("oldest_ready_task_age_seconds", "How long the oldest task in line has been ready.", ages)
}

fn write_fleet(out: &mut Writer<'_>, fleet: &FleetMeasures) -> fmt::Result {
    out.gauge("resting_workers", "Workers that get no tasks after their failures.", fleet.resting as f64)?;
    let workers =
        fleet.workers.iter().map(|(state, count)| (vec![("state", state.to_string())], *count as f64));
    out.gauges("workers", "The workers that are connected or expected back.", workers)?;
    out.gauge("slots", "The slots of those workers.", fleet.slots as f64)?;

    let labels =
        |schedule: &Schedule| vec![("tenant", schedule.tenant.clone()), ("schedule", schedule.name.clone())];
    let unpaused = || fleet.schedules.iter().filter(|schedule| !schedule.paused);
    let last_success = |schedule: &Schedule| {
        let has_failed = schedule.last.as_ref().is_some_and(|last| last.outcome == ScheduleOutcome::Failed);
        let millis = schedule.succeeded_at.map(Timestamp::as_millis).or(has_failed.then_some(0))?;
        Some((labels(schedule), millis as f64 / 1000.0))
    };
    let successes = unpaused().filter(|schedule| schedule.at.is_none()).filter_map(last_success);
    out.gauges(
        "schedule_last_success_timestamp_seconds",
        "When a run of the schedule last succeeded, or 0 if none has and the last has failed.",
        successes,
    )?;
    let stuck = unpaused().map(|schedule| (labels(schedule), schedule.stuck.is_some().into()));
    out.gauges("schedule_stuck", "1 while no connected worker could take the schedule's run.", stuck)
}
