//! A child is made once for its name, in the commit that saves that name, and does not outlast its parent's failure.

use leasehold_engine::{Change, Reply, Request};
use leasehold_model::TaskState;

use super::history::{Intent, Unit};
use super::{Checker, Verdict, View};
use crate::actors::true_wall;
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

pub struct Children;

fn check_new(view: &View, commit: &Commit, child: &TaskRow, parent: &TaskRow) -> Verdict {
    let id = child.id();
    let writes = commit.contexts.iter().filter(|(write, _)| write.task == parent.id());
    let is_named = writes.flat_map(|(write, _)| &write.saved).any(|saved| saved.child == Some(id));
    let is_retried = view.history.is_under_way(Intent::Retry(Unit::of(parent)));
    ensure!(is_named || is_retried, "{id} was made, and {} has no name for it", parent.id());
    let has_its_tenant = child.spec().tenant_or_default() == parent.spec().tenant_or_default();
    ensure!(has_its_tenant, "{id} has another tenant than its parent");
    ensure!(
        child.spec().run.is_none() || parent.spec().run.is_some(),
        "{id} is a command, and its parent is not"
    );
    Ok(())
}

impl Checker for Children {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        for (seq, before) in &commit.tasks {
            let row = &store.tasks[seq];
            if let Some(parent) = row.parent.filter(|_| before.is_none()) {
                check_new(view, commit, row, &store.tasks[&parent.id.seq()])?;
            }
            let (progress, course) = (&row.progress, &row.progress.course);
            let has_failed = progress.state.is_final() && progress.state != TaskState::Succeeded;
            if !has_failed || course.passes_down {
                continue;
            }
            let is_left = |child: &&TaskRow| {
                child.record.origin.parent == Some(row.id())
                    && !child.progress.state.is_final()
                    && !view.history.was_ever_retried(child)
            };
            let left = store.live().find(is_left).map(TaskRow::id);
            ensure!(left.is_none(), "{} is {}, and its child {left:?} goes on", row.id(), progress.state);
            let was_passing = before.as_ref().is_some_and(|before| before.progress.course.passes_down);
            marks.hit_if(was_passing, Mark::EndPassedDownAfterRestart);
        }
        Ok(())
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        let Fact::Answered(_, asked, Ok(Reply::Saved(saved))) = fact else { return Ok(()) };
        let Request::Change(token, change) = &asked.request else { return Ok(()) };
        if let Change::Spawn { name, .. } = &**change {
            let row = view.store().lease(*token).0;
            let stored =
                view.store().context(token.task.seq()).and_then(|context| context.saved.get(name)?.child);
            let is_forgotten = view.history.was_under_way_since(Intent::Retry(Unit::of(row)), asked.at);
            ensure!(
                stored == saved.child || is_forgotten,
                "{token:?} got {:?} for {name:?}, and has {stored:?}",
                saved.child
            );
            marks.hit_if(
                view.wall_clocks_agree() && saved.saved_at < true_wall(asked.at),
                Mark::SpawnRepeated,
            );
        }
        Ok(())
    }
}
