//! Looking up the tasks that have `cache`, for the engine, which keeps nothing that a key is made from.

mod key;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use leasehold_engine::{CacheAnswer, CacheQuestion, Need};
use leasehold_model::{Cache, Digest, JobId, Refusal, code};
use leasehold_record::{CacheEntry, CacheKey, CacheLookup, CacheVerdict, TaskRecord};

use self::key::NeedsDigests;
use crate::api::Scope;
use crate::assignment::gather_needs;
use crate::files::Vouched;
use crate::scheduler::{Subject, question};

/// The most bytes of tasks, and again of results, that one round reads.
const ROUND_BYTES: usize = 4 << 20;
/// How many results' files are looked for side by side.
const RESULTS_AT_ONCE: usize = 16;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Answers the engine's questions for as long as the server runs.
pub(crate) async fn serve(scope: Scope) {
    let mut news = scope.scheduler().watch(Subject::Cache);
    // Passing through the tasks in order lets the others go on while some cannot be looked up.
    let (mut after, mut has_failed) = (0, false);
    loop {
        let questions = scope.ask(question::cache_questions(after)).await.unwrap_or_default();
        let Some(last) = questions.last().map(|question| question.task.seq()) else {
            match (std::mem::take(&mut after), std::mem::take(&mut has_failed)) {
                (0, _) => news.changed().await,
                (_, true) => _ = tokio::time::timeout(PAUSE_AFTER_FAILURE, news.changed()).await,
                (_, false) => {}
            }
            continue;
        };
        after = last;
        if let Err(refusal) = answer(&scope, questions).await {
            tracing::warn!("cannot look tasks up in the cache: {refusal}");
            has_failed = true;
        }
    }
}

/// A task whose key is known.
struct Keyed {
    question: CacheQuestion,
    tenant: String,
    key: CacheKey,
    is_forced: bool,
}

fn miss(
    CacheQuestion { task, ticket, .. }: &CacheQuestion,
    key: Option<CacheKey>,
    verdict: CacheVerdict,
) -> CacheAnswer {
    CacheAnswer {
        task: *task,
        ticket: *ticket,
        lookup: CacheLookup { key, verdict },
        output: None,
        kept: None,
    }
}

/// Answers as many as there is room for. The engine asks the others again.
async fn answer(scope: &Scope, questions: Vec<CacheQuestion>) -> Result<(), Refusal> {
    let (keyed, mut answers) = make_keys(scope, questions).await?;
    let keys = keyed
        .iter()
        .flat_map(|task| [task.key.lineage, task.key.whole].map(|key| (task.tenant.clone(), key)));
    let keys: Vec<(String, Digest)> = keys.collect();
    let mut entries = scope.read(async move |store| store.cached(keys, ROUND_BYTES).await).await?.into_iter();
    let found =
        keyed.into_iter().map_while(|task| Some(judge(scope, task, entries.next()?, entries.next()?)));
    let judged: Vec<_> = stream::iter(Vec::from_iter(found)).buffered(RESULTS_AT_ONCE).collect().await;
    let (mut holds, mut outcome) = (Vec::new(), Ok(()));
    for judgement in judged {
        match judgement {
            Ok((answer, vouched)) => {
                answers.push(answer);
                holds.push(vouched);
            }
            Err(refusal) => outcome = Err(refusal),
        }
    }
    scope.ask(question::cache_answers(answers)).await.and(outcome)
}

/// Also gives the answers for the tasks that can have no key. They go on, and their grants fail with the reason.
async fn make_keys(
    scope: &Scope,
    questions: Vec<CacheQuestion>,
) -> Result<(Vec<Keyed>, Vec<CacheAnswer>), Refusal> {
    let seqs = questions.iter().map(|question| question.task.seq()).collect();
    let records = scope.read(async move |store| store.records(seqs, ROUND_BYTES).await).await?;
    let mut found: HashMap<u64, TaskRecord> =
        records.found.into_iter().map(|record| (record.id.seq(), record)).collect();
    let (mut keyed, mut keyless, mut known) = (Vec::new(), Vec::new(), Known::default());
    for question in questions.into_iter().filter(|question| !records.rest.contains(&question.task.seq())) {
        let (Some(record), Some(needs)) =
            (found.remove(&question.task.seq()), known.needs(scope, &question).await?)
        else {
            keyless.push(miss(&question, None, CacheVerdict::First));
            continue;
        };
        let job = known.job_name(scope, record.origin.member.map(|member| member.job)).await?;
        keyed.push(Keyed {
            question,
            tenant: record.spec.tenant_or_default().into(),
            key: key::of(&record, needs, job.as_deref()),
            is_forced: record.spec.cache == Some(Cache::Refresh),
        });
    }
    Ok((keyed, keyless))
}

/// What neighbouring tasks mostly share.
#[derive(Default)]
struct Known {
    needs: Option<(Arc<[Need]>, Option<NeedsDigests>)>,
    job: Option<(JobId, Option<String>)>,
}

impl Known {
    async fn needs(
        &mut self,
        scope: &Scope,
        question: &CacheQuestion,
    ) -> Result<Option<NeedsDigests>, Refusal> {
        let Some(needs) = &question.needs else {
            return Ok(Some(NeedsDigests::of(&[], &Default::default())));
        };
        if let Some((_, digests)) = self.needs.as_ref().filter(|(known, _)| Arc::ptr_eq(known, needs)) {
            return Ok(*digests);
        }
        let passed = gather_needs(scope, needs, question.is_cleanup).await?;
        Ok(self.needs.insert((needs.clone(), passed.ok().map(|passed| NeedsDigests::of(needs, &passed)))).1)
    }

    async fn job_name(&mut self, scope: &Scope, job: Option<JobId>) -> Result<Option<String>, Refusal> {
        let Some(job) = job else { return Ok(None) };
        if self.job.as_ref().is_none_or(|(known, _)| *known != job) {
            self.job = match scope.job(job).await {
                Err(refusal) if refusal.code == code::UNAVAILABLE => return Err(refusal),
                read => Some((job, read.ok().and_then(|job| job.name))),
            };
        }
        Ok(self.job.as_ref().and_then(|(_, name)| name.clone()))
    }
}

/// `last` is what the cache has under the task's lineage, and `result` what it has under its key.
async fn judge(
    scope: &Scope,
    Keyed { question, tenant, key, is_forced }: Keyed,
    last: Option<CacheEntry>,
    result: Option<CacheEntry>,
) -> Result<(CacheAnswer, Vouched), Refusal> {
    let verdict = match (result, last) {
        _ if is_forced => CacheVerdict::Forced,
        (Some(CacheEntry { task, output, kept, .. }), _) => {
            let trees = BTreeSet::from_iter(kept.map(|kept| (tenant.as_str(), kept.tree)));
            match scope.files().vouch_for_all(trees).await {
                Ok(vouched) => {
                    let hit =
                        CacheAnswer { output, kept, ..miss(&question, Some(key), CacheVerdict::Hit(task)) };
                    return Ok((hit, vouched));
                }
                Err(refusal) if refusal.code == code::UNAVAILABLE => return Err(refusal),
                Err(_) => CacheVerdict::Gone,
            }
        }
        (None, Some(last)) => {
            let changed = Vec::from_iter(
                (0..key.parts.len()).filter(|&part| last.parts.get(part) != key.parts.get(part)),
            );
            if changed.is_empty() { CacheVerdict::Gone } else { CacheVerdict::Changed(last.task, changed) }
        }
        (None, None) => CacheVerdict::First,
    };
    Ok((miss(&question, Some(key), verdict), Vouched::default()))
}
