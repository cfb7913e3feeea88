//! Turns a batch into rows, without reading anything.

use leasehold_model::Timestamp;
use leasehold_record::{Batch, JobWrite, TaskWrite};

use crate::database::{Step, Write, values};
use crate::layout::job::{JobHead, UNFINISHED};
use crate::layout::journal::{Move, Moves};
use crate::layout::pack::{Packer, Part};
use crate::layout::tally::Which;
use crate::layout::task::{SpecEncoder, encode_archive, encode_head, encode_progress};
use crate::layout::{JOB_KEY, PAGE_TASKS, TASK_KEY, to_json};

pub(crate) fn rows(batch: &Batch) -> Write {
    let mut write = Write::default();
    add_packs(&batch.tasks, &mut write);
    add_journal(batch, &mut write);
    for task in &batch.tasks {
        if let Some(key) = task.created.as_ref().and_then(|record| record.spec.key.as_deref()) {
            write.push(Step::PutKey, values![TASK_KEY, &*task.tenant, key, task.id.seq(), task.id.salt()]);
        }
    }
    batch.jobs.iter().for_each(|job| add_job(job, &mut write));
    for request in &batch.requests {
        let (key, digest, at) = (&request.key, request.digest.cast_signed(), request.at.as_millis());
        let receipt = to_json(&request.receipt);
        write.push(Step::PutRequest, values![&*key.id, &*key.tenant, digest, at, request.overtook, receipt]);
    }
    for entry in &batch.entries {
        write.push(Step::DropEntry, values![entry.kind.as_str(), &*entry.name]);
        if let Some(body) = &entry.body {
            write.push(Step::AddEntry, values![entry.kind.as_str(), &*entry.name, body.as_bytes().to_vec()]);
        }
    }
    write
}

fn add_packs(tasks: &[TaskWrite], write: &mut Write) {
    let mut packers: [Packer; Part::ALL.len()] = Default::default();
    let mut scratch = Vec::new();
    let mut specs = SpecEncoder::default();
    for task in tasks {
        let mut pack = |part: Part, value: &[u8]| packers[part as usize].push(task.id.seq(), value);
        if let Some(record) = &task.created {
            encode_head(record, &mut scratch);
            pack(Part::Head, &scratch);
            if let Some(item) = &record.origin.item {
                pack(Part::Item, item.as_str().as_bytes());
            }
        }
        if let Some(spec) = task.revised.as_ref().or(task.created.as_ref().map(|record| &record.spec)) {
            pack(Part::Spec, specs.encode(spec));
            match &spec.input {
                Some(input) => pack(Part::Input, input.as_str().as_bytes()),
                None if task.created.is_none() => pack(Part::Input, &[]),
                None => {}
            }
        }
        encode_progress(&task.progress, &mut scratch);
        pack(Part::Progress, &scratch);
        if !task.archived.is_empty() {
            encode_archive(&task.archived, &mut scratch);
            pack(Part::Archive, &scratch);
        }
        if let Some(output) = &task.output {
            pack(Part::Output, output.as_str().as_bytes());
        }
    }
    for (part, packer) in Part::ALL.into_iter().zip(packers) {
        for pack in packer.packs {
            write.push(Step::AddPack, values![pack.page, part as u64, pack.mask.cast_signed(), pack.data]);
        }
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
        write.push(Step::AddJournal, values![last_task, last_job, moves]);
    }
}

fn add_job(job: &JobWrite, write: &mut Write) {
    let (seq, salt) = (job.id.seq(), job.id.salt());
    let (state, cancelled) = (job.progress.state.as_str(), job.progress.cancelled);
    let finished_at = job.progress.finished_at.map_or(UNFINISHED, Timestamp::as_millis);
    if let Some(record) = &job.created {
        let (tenant, head) = (record.plan.tenant.as_str(), to_json(&JobHead::from(record)));
        write.push(Step::AddJob, values![seq, salt, tenant, state, cancelled, finished_at, head]);
        if let Some(key) = record.plan.key.as_deref() {
            write.push(Step::PutKey, values![JOB_KEY, tenant, key, seq, salt]);
        }
    } else {
        write.push(Step::SetJob, values![seq, state, cancelled, finished_at]);
    }
    if let Some(plan) = job.revised.as_ref().or(job.created.as_ref().map(|record| &record.plan)) {
        write.push(Step::PutPlan, values![seq, to_json(plan)]);
    }
}
