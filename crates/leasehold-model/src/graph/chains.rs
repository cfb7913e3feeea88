//! The rules for `each`, `parallel` and `may_fail`.
//!
//! A **chain** is an entry with a list, called its head, and the entries that take their items from it by `with`,
//! directly or not.

use super::{Node, order};
use crate::check::{self, Checked};
use crate::limits::{CHAIN_STEPS, JOB_TASKS, MAP_ENTRIES, META_VALUE_BYTES};
use crate::mistake::{Mistake, Within, quote};
use crate::{Each, JobSpec, StepSpec};

/// Checks what can be told from one entry.
pub(super) fn check_entry(step: &StepSpec, job: &JobSpec) -> Checked {
    match &step.each {
        Some(Each::Items(items)) => {
            (0..).zip(items).try_for_each(|(index, item)| check::value(item).within(index)).within("each")?;
        }
        Some(each @ Each::Matrix(axes)) => {
            matrix(axes, each.count().unwrap_or(0), job).within("matrix").within("each")?;
        }
        _ => {}
    }
    match step.parallel {
        Some(0) => Err(Mistake::invalid("must be at least 1; for no bound, leave it out")),
        Some(_) if step.each.is_none() => {
            Err(Mistake::invalid("it counts the items of an `each`, so give this task one"))
        }
        _ => Ok(()),
    }
    .within("parallel")
}

fn matrix(axes: &[(String, Vec<String>)], count: usize, job: &JobSpec) -> Checked {
    check::at_most_entries(axes.len(), MAP_ENTRIES)?;
    if axes.is_empty() {
        return Err(Mistake::invalid("give it a variable with its values, like {REGION: [eu, us]}"));
    }
    for (position, (name, values)) in axes.iter().enumerate() {
        let checked = if axes[..position].iter().any(|(earlier, _)| earlier == name) {
            Err(Mistake::invalid("duplicate name; remove or rename one"))
        } else if job.params.contains_key(name) {
            Err(Mistake::invalid("the job has a parameter of this name; rename one of them"))
        } else {
            check::variable(name)
        };
        let value =
            |text: &String| check::at_most_bytes(text, META_VALUE_BYTES).and_then(|()| check::no_nul(text));
        let values = || (0..).zip(values).try_for_each(|(index, text)| value(text).within(index));
        checked.and_then(|()| values()).within(name.as_str())?;
    }
    if count > JOB_TASKS {
        let sizes = Vec::from_iter(axes.iter().map(|(_, values)| values.len().to_string())).join(" x ");
        let cause =
            format!("{sizes} combinations are past the limit of {JOB_TASKS} tasks in a job; split it");
        return Err(Mistake::too_large(cause));
    }
    Ok(())
}

/// About the bytes of the items that are written in a list or a matrix.
pub(super) fn item_bytes(each: &Each) -> usize {
    let count = each.count().unwrap_or(0);
    let of_axis = |(name, values): &(String, Vec<String>)| {
        let once: usize = values.iter().map(|text| name.len() + text.len() + r#""":"","#.len()).sum();
        once.saturating_mul(count / values.len().max(1))
    };
    match each {
        Each::Items(items) => items.iter().map(|item| item.as_str().len()).sum(),
        Each::Matrix(axes) => axes.iter().map(of_axis).fold(0, usize::saturating_add),
        _ => 0,
    }
}

/// Checks the entries that have `with`, and that no chain could wait for ever for a place.
pub(super) fn check(job: &JobSpec, nodes: &[Node]) -> Checked {
    let entry = |position: u32| &job.tasks[nodes[position as usize].written];
    let mut lengths = vec![1; nodes.len()];
    for (position, node) in (0..).zip(nodes).filter(|(_, node)| node.follows.is_some()) {
        let ((name, step), (head_name, head)) = (entry(position), entry(node.head));
        lengths[node.head as usize] += 1;
        let for_the_head = |field| {
            let cause =
                format!("it counts for a whole chain, so set it on the first task, {}", quote(head_name));
            Err(Mistake::invalid(cause).within(field))
        };
        let checked = if head.each.is_none() {
            let cause = format!(
                "{} has no `each`, and so no items; use `needs`, or `from` for its output",
                quote(head_name)
            );
            Err(Mistake::invalid(cause).within("with").within("each"))
        } else if lengths[node.head as usize] > CHAIN_STEPS {
            Err(Mistake::too_large(format!(
                "here the chain passes the limit of {CHAIN_STEPS} tasks; join some"
            )))
        } else if step.parallel.is_some() {
            for_the_head("parallel")
        } else if step.may_fail.is_some() {
            for_the_head("may_fail")
        } else {
            Ok(())
        };
        checked.within(name.as_str()).within("tasks")?;
    }
    check_places(job, nodes)
}

/// Under `parallel`, a chain's last item starts only after others have reached its end. So to wait for all of one of
/// its entries is to wait for the whole chain, which counts as one node here.
fn check_places(job: &JobSpec, nodes: &[Node]) -> Checked {
    let entry = |position: usize| &job.tasks[nodes[position].written];
    let is_bounded = |node: &Node| entry(node.head as usize).1.parallel.is_some();
    if !nodes.iter().any(|node| node.follows.is_some() && is_bounded(node)) {
        return Ok(());
    }
    let merged = |position: u32| {
        let node = &nodes[position as usize];
        (if is_bounded(node) { node.head } else { position }) as usize
    };
    let mut needs = vec![Vec::new(); nodes.len()];
    for (position, node) in (0..).zip(nodes) {
        let follows = node.follows.filter(|_| !is_bounded(node));
        needs[merged(position)]
            .extend(node.needs.iter().copied().chain(node.source).chain(follows).map(merged));
    }
    let Err(cycle) = order::needs_first(&needs) else { return Ok(()) };
    let head = cycle.iter().copied().find(|&position| is_bounded(&nodes[position])).unwrap_or(cycle[0]);
    let cause = "a later task of this chain waits, by `needs`, for all the items of an earlier one, so the first items \
        would keep their places for ever; remove that need or `parallel`, or end the chain before that task";
    Err(Mistake::invalid(cause).within("parallel").within(entry(head).0.as_str()).within("tasks"))
}
