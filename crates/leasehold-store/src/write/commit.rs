//! Turns a batch into rows, without reading anything.

use leasehold_model::Timestamp;
use leasehold_record::{
    AttemptRecord, Batch, CacheWrite, JobWrite, NewTask, Source, TaskHead, TaskWrite, TreeUse,
};

use super::context;
use super::plan::{PlanPacker, put_outline};
use crate::database::{HEAVY_BYTES, Step, Write, values};
use crate::layout::feed::{self, FeedRow};
use crate::layout::files::{encode_cached, encode_trees, place_of};
use crate::layout::job::{JobHead, UNFINISHED, encode_course};
use crate::layout::journal::{Move, Moves};
use crate::layout::pack::{Packers, Part};
use crate::layout::seal::Seal;
use crate::layout::spec::{SpecPacker, encode_in_plan};
use crate::layout::tally::Which;
use crate::layout::task::{encode_archive, encode_head, encode_progress};
use crate::layout::{JOB_KEY, PACKED_ATTEMPTS, PAGE_TASKS, TASK_KEY, to_json};
use crate::read::packs::Wanted;
use crate::weight;

/// Whether a batch takes too long to encode on a thread that serves requests. Finding that out is quick.
pub(crate) fn is_heavy(batch: &Batch) -> bool {
    let of_new = |new: &NewTask| match &new.source {
        Source::Own(spec) if new.head.weight == 0 => spec.weight(),
        _ => (new.head.weight as usize).max(weight::of_json(new.item.as_ref())),
    };
    let tasks = batch.tasks.iter().map(|task| {
        task.created.as_ref().map_or(0, of_new)
            + weight::of_progress(&task.progress)
            + weight::of_attempts(&task.archived)
            + weight::of_json(task.output.as_ref())
    });
    let plans = batch.jobs.iter().flat_map(|job| &job.plans).map(|(_, plan)| plan.weight());
    let entries =
        batch.entries.iter().map(|entry| entry.name.len() + entry.body.as_ref().map_or(0, String::len));
    let mut total = 0;
    tasks.chain(plans).chain(entries).chain(batch.contexts.iter().map(context::weight)).any(|bytes| {
        total += bytes;
        total > HEAVY_BYTES
    })
}

pub(crate) fn rows(batch: &Batch) -> Write {
    let mut write = Write::default();
    add_packs(&batch.tasks, &mut write);
    add_journal(batch, &mut write);
    for task in &batch.tasks {
        if let Some(NewTask { source: Source::Own(spec), .. }) = &task.created
            && let Some(key) = spec.key.as_deref()
        {
            write.push(Step::PutKey, values![TASK_KEY, &*task.tenant, key, task.id.seq(), task.id.salt()]);
        }
        if let Some(parent) = task.created.as_ref().and_then(|new| new.head.parent) {
            write.push(Step::AddChild, values![parent.id.seq(), task.id.seq()]);
        }
    }
    batch.contexts.iter().for_each(|context| context::add(context, &mut write));
    batch.jobs.iter().for_each(|job| add_job(job, &mut write));
    batch.uses.iter().for_each(|used| add_use(used, &mut write));
    batch.cache.iter().for_each(|cached| add_cached(cached, &mut write));
    for FeedRow { oldest, newest, at, interests, data } in feed::encode(batch.events_after, &batch.events) {
        write.push(Step::AddFeed, values![newest, oldest, at.as_millis(), interests.0, data]);
    }
    for expiry in &batch.expiries {
        write
            .push(Step::AddExpiry, values![expiry.at.as_millis(), 2 * expiry.seq + u64::from(expiry.is_job)]);
    }
    let is_revived = |task: &&TaskWrite| {
        let was_settled = task.before.is_some_and(|before| !before.is_live());
        task.revised.is_some()
            || (was_settled && (task.progress.standing().is_live() || !task.archived.is_empty()))
    };
    for page in Wanted::seqs(batch.tasks.iter().filter(is_revived).map(|task| task.id.seq())).0.into_keys() {
        write.push(Step::AddRevived, values![page]);
    }
    for request in &batch.requests {
        let (key, digest, at) = (&request.key, request.digest.cast_signed(), request.at.as_millis());
        let receipt = Seal::of_request(request.digest, at).close(&to_json(&request.receipt));
        write.push(Step::PutRequest, values![&*key.id, &*key.tenant, digest, at, request.overtook, receipt]);
    }
    for entry in &batch.entries {
        write.push(Step::DropEntry, values![entry.kind.as_str(), &*entry.name]);
        if let Some(body) = &entry.body {
            let body = Seal::of_entry(entry.kind.as_str()).close(body.as_bytes());
            write.push(Step::AddEntry, values![entry.kind.as_str(), &*entry.name, body]);
        }
    }
    write
}

fn add_use(TreeUse { user, tenant, trees }: &TreeUse, write: &mut Write) {
    let (owner, name) = place_of(user);
    if trees.is_empty() {
        write.push(Step::DropTreeUse, values![owner, name]);
    } else {
        write.push(
            Step::PutTreeUse,
            values![owner, name, &**tenant, encode_trees(tenant, trees.iter().copied())],
        );
    }
}

fn add_cached(CacheWrite { tenant, key, used_at, entry }: &CacheWrite, write: &mut Write) {
    let Some(entry) = entry else {
        return write.push(Step::TouchCached, values![&**tenant, key.as_ref(), used_at.as_millis()]);
    };
    let (trees, value) =
        (encode_trees(tenant, entry.kept.map(|kept| kept.tree)), encode_cached(tenant, *key, entry));
    write.push(Step::PutCached, values![&**tenant, key.as_ref(), used_at.as_millis(), trees, value]);
}

fn add_packs(tasks: &[TaskWrite], write: &mut Write) {
    let (mut packers, mut specs, mut scratch) = (Packers::default(), SpecPacker::default(), Vec::new());
    let mut replaced = Vec::new();
    for task in tasks {
        let seq = task.id.seq();
        let mut revision = task.revised;
        if let Some(NewTask { head, source, item }) = &task.created {
            encode_head(head, &mut scratch);
            packers.push(Part::Head, seq, &scratch);
            if let Some(item) = item {
                packers.push(Part::Item, seq, item.as_str().as_bytes());
            }
            match source {
                Source::Own(spec) => specs.pack(seq, spec, &mut packers),
                Source::Plan(first) => revision = revision.or(Some(*first)),
            }
        }
        if let Some(revision) = revision {
            encode_in_plan(revision, &mut scratch);
            packers.push(Part::Spec, seq, &scratch);
        }
        encode_progress(&task.progress, &mut scratch);
        if task.progress.last_number() > PACKED_ATTEMPTS {
            packers.push_alone(Part::Progress, seq, &scratch);
            replaced.push(seq);
        } else {
            packers.push(Part::Progress, seq, &scratch);
        }
        let is_packed = |attempt: &&AttemptRecord| attempt.number <= PACKED_ATTEMPTS;
        if task.archived.iter().any(|attempt| is_packed(&attempt)) {
            encode_archive(task.archived.iter().filter(is_packed), &mut scratch);
            packers.push(Part::Archive, seq, &scratch);
        }
        for attempt in task.archived.iter().filter(|attempt| !is_packed(attempt)) {
            encode_archive([attempt], &mut scratch);
            let value = Seal::of_numbered(seq, attempt.number.into()).close(&scratch);
            write.push(Step::PutAttempt, values![seq, attempt.number, value]);
        }
        if let Some(output) = &task.output {
            packers.push(Part::Output, seq, output.as_str().as_bytes());
        }
    }
    for (page, mask) in Wanted::seqs(replaced).0 {
        write.push(Step::DropProgress, values![page, mask.cast_signed()]);
    }
    for (part, pack) in packers.finish() {
        let data = pack.sealed(pack.page, part as u64);
        write.push(Step::AddPack, values![pack.page, part as u64, pack.mask.cast_signed(), data]);
    }
}

fn add_journal(batch: &Batch, write: &mut Write) {
    let mut moves = Moves::default();
    for task in &batch.tasks {
        moves.push(Move {
            page: task.id.seq() / PAGE_TASKS,
            from: task.before.map_or(Which::NONE, Which::of),
            to: Which::of(task.progress.standing()),
            job: task.job.map_or(0, |job| job.seq()),
            tenant: &task.tenant,
            queue: &task.queue,
        });
    }
    let moves = moves.finish();
    let last_task = batch.tasks.iter().map(|task| task.id.seq()).max().unwrap_or(0);
    let last_job = batch.jobs.iter().map(|job| job.id.seq()).max().unwrap_or(0);
    if !moves.is_empty() || last_job > 0 {
        let moves = Seal::of_journal(last_task, last_job).close(&moves);
        write.push(Step::AddJournal, values![last_task, last_job, moves]);
    }
}

fn add_job(job: &JobWrite, write: &mut Write) {
    let (seq, salt) = (job.id.seq(), job.id.salt());
    let (state, cancelled) = (job.progress.state.as_str(), job.progress.cancelled);
    let finished_at = job.progress.finished_at.map_or(UNFINISHED, Timestamp::as_millis);
    let mut large_meta = None;
    if let (Some(record), Some((revision, plan))) = (&job.created, job.plans.first()) {
        large_meta = Some(to_json(&plan.meta)).filter(|json| json.len() >= TaskHead::LIGHT);
        let head = JobHead {
            submitted_at: record.submitted_at,
            name: plan.name.clone(),
            key: plan.key.clone(),
            meta: if large_meta.is_some() { Default::default() } else { plan.meta.clone() },
            meta_in: large_meta.is_some().then_some(*revision),
            firing: record.firing.clone(),
            params: plan.params.clone(),
            serial: plan.outline.policy.series.as_ref().map(|(value, _)| value.to_string()),
            retain: plan.outline.policy.retain,
        };
        let head = Seal::of_job(seq, salt, plan.tenant()).close(&to_json(&head));
        write.push(Step::AddJob, values![seq, salt, plan.tenant(), state, cancelled, finished_at, head]);
        if let Some(key) = plan.key.as_deref() {
            write.push(Step::PutKey, values![JOB_KEY, plan.tenant(), key, seq, salt]);
        }
    } else {
        write.push(Step::SetJob, values![seq, state, cancelled, finished_at]);
    }
    if let Some(course) = encode_course(job.id, job.progress) {
        write.push(Step::PutJobCourse, values![seq, course]);
    } else if job.created.is_none() {
        write.push(Step::DropJobCourse, values![seq]);
    }
    for (revision, plan) in &job.plans {
        let mut packer = PlanPacker::new(&plan.defaults);
        if let Some(json) = large_meta.take() {
            packer.job_meta(&json);
        }
        for (step, content) in (0..).zip(&plan.contents) {
            packer.step(step, &content.own);
        }
        packer.finish(seq, *revision, write);
    }
    if let Some((revision, plan)) = job.plans.last() {
        put_outline(seq, *revision, &plan.outline, write);
    }
}
