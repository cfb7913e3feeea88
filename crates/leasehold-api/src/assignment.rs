//! Adding to a grant what the engine does not keep: the task's content, and its needs' outputs.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use leasehold_engine::{Grant, Need};
use leasehold_model::limits::NEEDS_BYTES;
use leasehold_model::{Failure, Json, Refusal, Run, TaskSpec, code};
use leasehold_record::TaskRecord;
use leasehold_wire::{Assignment, Ending, Report};

use crate::api::Scope;
use crate::scheduler::{Granted, question};

/// The `needs` and `states` of an assignment.
type Needs = (Json, Option<Json>);

/// Makes the assignments of one worker.
pub(crate) struct Assembler {
    scope: Scope,
    /// The tasks of a fan-out come in a row and have the same needs, so the last are kept. They are
    /// absent if they are past the limit.
    last_needs: Option<(Arc<[Need]>, Option<Needs>)>,
}

impl Assembler {
    pub(crate) fn new(scope: Scope) -> Self {
        Self { scope, last_needs: None }
    }

    /// Reads, all at once, the tasks that are not at hand.
    pub(crate) async fn fetch<'a>(
        &self,
        grants: impl Iterator<Item = &'a mut Granted>,
    ) -> Result<(), Refusal> {
        let missing: Vec<&mut Granted> = grants.filter(|granted| granted.record.is_none()).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let seq = |granted: &Granted| granted.grant.terms.token.task.seq();
        let seqs = missing.iter().map(|granted| seq(granted)).collect();
        let records = self.scope.read(async move |store| store.records(seqs).await).await?;
        let records: HashMap<u64, TaskRecord> =
            records.into_iter().map(|record| (record.id.seq(), record)).collect();
        for granted in missing {
            granted.record = records.get(&seq(granted)).cloned();
        }
        Ok(())
    }

    /// The assignment for a grant that has been through [`fetch`](Self::fetch). If the task cannot be
    /// given to any worker, this fails it and returns nothing.
    pub(crate) async fn assemble(
        &mut self,
        Granted { grant, record }: Granted,
    ) -> Result<Option<Assignment>, Refusal> {
        let Grant { terms, needs, devices, .. } = grant;
        let TaskRecord { spec, origin, .. } =
            record.ok_or_else(|| Refusal::no_such("task", terms.token.task))?;
        let (needs, states) = match needs {
            None => (None, None),
            Some(needs) => match self.read_needs(needs).await? {
                Some((needs, states)) => (Some(needs), states),
                None => {
                    let most = NEEDS_BYTES >> 20;
                    let message = format!(
                        "the outputs of its needs have more than {most} MiB: pass paths instead of data"
                    );
                    let ending = Ending::Failed {
                        error: Failure::new(code::TOO_LARGE, message),
                        exit_code: None,
                        retry: false,
                    };
                    return match self.scope.ask(question::report(Report { token: terms.token, ending })).await
                    {
                        Err(refusal) if refusal.code != code::LEASE_LOST => Err(refusal),
                        _ => Ok(None),
                    };
                }
            },
        };
        let tenant = spec.tenant_or_default().to_owned();
        let TaskSpec { run, kind, input, env, workdir, .. } = Arc::unwrap_or_clone(spec);
        let (job, scheduled_at) =
            (origin.member.map(|member| member.job), origin.firing.map(|firing| firing.at));
        let item = origin.item;
        Ok(Some(Assignment {
            terms,
            run,
            kind,
            input,
            item,
            needs,
            states,
            env,
            workdir,
            tenant,
            job,
            scheduled_at,
            devices,
        }))
    }

    async fn read_needs(&mut self, needs: Arc<[Need]>) -> Result<Option<Needs>, Refusal> {
        if let Some((_, known)) = self.last_needs.as_ref().filter(|(last, _)| Arc::ptr_eq(last, &needs)) {
            return Ok(known.clone());
        }
        let ranges = needs.iter().map(|need| need.tasks.clone()).collect();
        let outputs = self.scope.read(async move |store| store.outputs(ranges, NEEDS_BYTES).await).await?;
        let read = outputs.map(|outputs| to_json(&needs, outputs));
        self.last_needs = Some((needs, read.clone()));
        Ok(read)
    }
}

fn to_json(needs: &[Need], outputs: Vec<Vec<Option<Json>>>) -> Needs {
    #[derive(serde::Serialize)]
    #[serde(untagged)]
    enum Output {
        One(Option<Json>),
        Many(Vec<Option<Json>>),
    }
    let output = |need: &Need, mut outputs: Vec<Option<Json>>| match need.fans_out {
        true => Output::Many(outputs),
        false => Output::One(outputs.pop().flatten()),
    };
    let outputs: BTreeMap<_, _> =
        needs.iter().zip(outputs).map(|(need, all)| (&need.name, output(need, all))).collect();
    let states: BTreeMap<_, _> = needs.iter().filter_map(|need| Some((&need.name, need.state?))).collect();
    const PLAIN: &str = "a map with names for keys is valid JSON";
    (
        Json::from_value(&outputs).expect(PLAIN),
        (!states.is_empty()).then(|| Json::from_value(&states).expect(PLAIN)),
    )
}

/// Roughly the bytes of an assignment on the wire.
pub(crate) fn weight(assignment: &Assignment) -> usize {
    const FIXED: usize = 256;
    let Assignment { run, input, item, needs, states, env, workdir, .. } = assignment;
    let command = match run {
        Some(Run::Shell(line)) => std::slice::from_ref(line),
        Some(Run::Args(args)) => args,
        None => &[],
    };
    let texts = command.iter().chain(env.keys()).chain(env.values()).chain(workdir).map(String::as_str);
    let values = [input, item, needs, states].into_iter().flatten().map(Json::as_str);
    FIXED + texts.chain(values).map(|text| text.len() + 4).sum::<usize>()
}
