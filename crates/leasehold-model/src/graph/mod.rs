//! Checks a job, and puts its entries in an order in which each comes after those that it needs.
//!
//! Nothing here copies `defaults` into the entries, so the work is in proportion to the job as written.

mod chains;
mod order;
mod own_fields;

use std::collections::HashMap;

use crate::limits::{EXPANDED_JOB_BYTES, JOB_TASKS, MAP_ENTRIES};
use crate::mistake::{Mistake, Within, excerpt, nearest, quote};
use crate::{DEFAULT_NAME, Each, JobSpec, StepSpec, TaskSpec, check};

/// The entries of a valid job, with their names resolved.
#[derive(Debug)]
pub struct Graph {
    /// The job's `defaults`, with its `env`, the `params` that have values, and its tenant.
    pub defaults: TaskSpec,
    /// The entries under `tasks`. Each comes after those that it needs.
    pub nodes: Vec<Node>,
    /// The positions of the nodes that nothing depends on.
    pub ends: Vec<u32>,
}

/// One entry under `tasks`.
#[derive(Debug)]
pub struct Node {
    /// Its index in [`JobSpec::tasks`].
    pub written: usize,
    /// The positions of the nodes whose outputs it gets, without repeats.
    pub needs: Vec<u32>,
    /// The position of the node whose output it fans out over.
    pub source: Option<u32>,
    /// The position of the node that each of its items comes from, under `with`.
    pub follows: Option<u32>,
    /// The position of the first node of its chain, which has the list. Without `with`, that is its own.
    pub head: u32,
}

/// Checks every rule and limit of a job.
pub fn resolve(job: &JobSpec) -> Result<Graph, Mistake> {
    own_fields::check(job)?;
    let tenant = job.tenant.as_deref().unwrap_or(DEFAULT_NAME);
    let shared = TaskSpec { env: job.env.clone(), tenant: Some(tenant.into()), ..TaskSpec::default() };
    check_member(&job.defaults, tenant)
        .and_then(|()| check::task_fields(&job.defaults))
        .within("defaults")?;
    let mut defaults = job.defaults.clone().or_defaults(&shared);
    defaults.env.extend(job.params.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))));

    let names = Names::of(job)?;
    let needs = (job.tasks.iter())
        .map(|(name, step)| names.needs(step).within(name.as_str()).within("tasks"))
        .collect::<Result<Vec<_>, _>>()?;
    let order = order::needs_first(&needs).map_err(|cycle| spell_out(job, &cycle))?;
    let mut positions = vec![0; order.len()];
    for (position, &written) in (0..).zip(&order) {
        positions[written] = position;
    }

    let inherited = defaults.without_content();
    let mut nodes: Vec<Node> = Vec::with_capacity(order.len());
    // For each node, the last one that needs it. That drops a repeated need in constant time.
    let mut needed_by = vec![None; order.len()];
    for &written in &order {
        let (name, step) = &job.tasks[written];
        check_entry(&step.task, &defaults, &inherited).within(name.as_str()).within("tasks")?;
        chains::check_entry(step, job).within(name.as_str()).within("tasks")?;
        let (source, follows) = match &step.each {
            Some(Each::From(source)) => (Some(positions[names.find(source)?]), None),
            Some(Each::With(earlier)) => (None, Some(positions[names.find(earlier)?])),
            _ => (None, None),
        };
        let head = follows.map_or(positions[written], |earlier| nodes[earlier as usize].head);
        let needs = (needs[written].iter().take(step.needs.len()).map(|&need| positions[need]))
            .filter(|&need| needed_by[need as usize].replace(written) != Some(written))
            .collect();
        if let Some(earlier) = source.or(follows) {
            needed_by[earlier as usize] = Some(written);
        }
        nodes.push(Node { written, needs, source, follows, head });
    }
    chains::check(job, &nodes)?;
    check_size(job, &defaults, &nodes, &positions)?;
    for (name, task) in [("commit", &job.commit), ("cleanup", &job.cleanup)] {
        task.as_ref().map_or(Ok(()), |task| check_entry(task, &defaults, &inherited)).within(name)?;
    }
    let ends = (0..).zip(&needed_by).filter(|(_, by)| by.is_none()).map(|(end, _)| end).collect();
    Ok(Graph { defaults, nodes, ends })
}

/// Refuses the fields of a task that, in a job, are the job's to set.
fn check_member(task: &TaskSpec, tenant: &str) -> Result<(), Mistake> {
    let refuse = |field, cause| Err(Mistake::invalid(cause).within(field));
    if task.name.is_some() {
        return refuse("name", "in a job, a task is named by its entry under `tasks`; remove this field");
    }
    if task.key.is_some() {
        return refuse("key", "the tasks of a job have no keys of their own; set `key` on the job");
    }
    if task.retain.is_some() {
        return refuse("retain", "the tasks of a job are kept for as long as it is; set `retain` on the job");
    }
    if task.tenant.as_deref().is_some_and(|own| own != tenant) {
        return refuse("tenant", "the tasks of a job share its tenant; set `tenant` on the job");
    }
    Ok(())
}

/// Checks the task that an entry and the job's `defaults` make together. `inherited` is those defaults
/// without their content, which has been checked once for all entries.
fn check_entry(task: &TaskSpec, defaults: &TaskSpec, inherited: &TaskSpec) -> Result<(), Mistake> {
    check_member(task, defaults.tenant_or_default())?;
    check::task_fields(task)?;
    if task.receive.is_some() && task.timeout.is_some() {
        return Err(check::approval_with_timeout());
    }
    let own_meta = task.meta.keys().filter(|key| !defaults.meta.contains_key(*key)).count();
    check::at_most_entries(defaults.meta.len() + own_meta, MAP_ENTRIES).within("meta")?;
    check::task(&task.without_content().or_defaults(inherited))
}

/// Counts what the job would take before any of it is copied: large defaults times many tasks is more
/// than the request that carried them.
fn check_size(job: &JobSpec, defaults: &TaskSpec, nodes: &[Node], positions: &[u32]) -> Result<(), Mistake> {
    let inherited = defaults.weight() - TaskSpec::EMPTY_WEIGHT;
    let ends = [&job.commit, &job.cleanup].into_iter().flatten();
    let mut tasks = ends.clone().count();
    let mut bytes: usize = ends.map(|task| task.weight() + inherited).sum();
    for ((name, step), &position) in job.tasks.iter().zip(positions) {
        let head = &nodes[nodes[position as usize].head as usize];
        let each = job.tasks[head.written].1.each.as_ref();
        let copies = each.and_then(Each::count).unwrap_or(0).max(1);
        tasks = tasks.saturating_add(copies);
        bytes = (step.task.weight() + inherited + name.len()).saturating_mul(copies).saturating_add(bytes);
        bytes = bytes.saturating_add(each.map_or(0, chains::item_bytes));
        let cause = if tasks > JOB_TASKS {
            format!("here the job passes the limit of {JOB_TASKS} tasks; split it")
        } else if bytes > EXPANDED_JOB_BYTES {
            format!(
                "here the job passes the limit of {} MiB, with `defaults` and `env` counted for every task; \
                 pass large data in `files`",
                EXPANDED_JOB_BYTES >> 20
            )
        } else {
            continue;
        };
        return Err(Mistake::too_large(cause).within(name.as_str()).within("tasks"));
    }
    Ok(())
}

/// Finds a job's entries by name.
struct Names<'a> {
    job: &'a JobSpec,
    written_at: HashMap<&'a str, usize>,
}

impl<'a> Names<'a> {
    fn of(job: &'a JobSpec) -> Result<Self, Mistake> {
        let mut written_at = HashMap::with_capacity(job.tasks.len());
        for (index, (name, _)) in job.tasks.iter().enumerate() {
            let checked = if written_at.insert(name.as_str(), index).is_some() {
                Err(Mistake::invalid("duplicate name; remove or rename one"))
            } else if is_end(job, name) {
                Err(Mistake::invalid(format!("the job's own `{name}` has this name; rename the task")))
            } else {
                check::name(name)
            };
            checked.within(name.as_str()).within("tasks")?;
        }
        Ok(Self { job, written_at })
    }

    /// The entries that it lists, and then the one that it fans out over.
    fn needs(&self, step: &StepSpec) -> Result<Vec<usize>, Mistake> {
        let listed =
            (0..).zip(&step.needs).map(|(index, need)| self.find(need).within(index).within("needs"));
        let source = match &step.each {
            Some(Each::From(source)) => Some(self.find(source).within("from").within("each")),
            Some(Each::With(earlier)) => Some(self.find(earlier).within("with").within("each")),
            _ => None,
        };
        listed.chain(source).collect()
    }

    fn find(&self, name: &str) -> Result<usize, Mistake> {
        self.written_at.get(name).copied().ok_or_else(|| {
            let remedy = if is_end(self.job, name) {
                format!("; the job's own `{name}` runs after all tasks")
            } else if name.contains(',') {
                "; write several names as a list, like [a, b]".into()
            } else {
                let known = self.job.tasks.iter().map(|(name, _)| name.as_str());
                nearest(name, known)
                    .map(|near| format!("; did you mean {}?", quote(near)))
                    .unwrap_or_default()
            };
            Mistake::invalid(format!("unknown task {}{remedy}", quote(name)))
        })
    }
}

fn is_end(job: &JobSpec, name: &str) -> bool {
    (name == "commit" && job.commit.is_some()) || (name == "cleanup" && job.cleanup.is_some())
}

fn spell_out(job: &JobSpec, cycle: &[usize]) -> Mistake {
    const MOST_SHOWN: usize = 20;
    let (first, step) = &job.tasks[cycle[0]];
    let mut shown: Vec<String> =
        cycle.iter().take(MOST_SHOWN).map(|&written| excerpt(&job.tasks[written].0)).collect();
    if cycle.len() > MOST_SHOWN {
        shown.push(format!("({} more)", cycle.len() - MOST_SHOWN));
    }
    shown.push(excerpt(first));
    let second = &job.tasks[cycle[1 % cycle.len()]].0;
    Mistake::invalid(format!("the needs form a cycle: {}; remove one of them", shown.join(" -> ")))
        .within(if step.needs.contains(second) { "needs" } else { "each" })
        .within(first.as_str())
        .within("tasks")
}
