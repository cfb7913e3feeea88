//! Among tasks that could run in the same places, a tenant's go by priority and then by submission, and
//! tenants take turns.

use std::collections::BTreeMap;

use leasehold_model::{TaskId, TaskSpec, TaskState};

use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

/// A tenant that has just come to the queue may be served once before it goes to the back.
const MOST_TURNS_MISSED: u32 = 2;

#[derive(Default)]
pub struct Order {
    /// How often a task has seen each other tenant served since its own tenant last was.
    passed_over: BTreeMap<(TaskId, String), u32>,
}

fn have_same_places(a: &TaskSpec, b: &TaskSpec) -> bool {
    let abilities = |spec: &TaskSpec| {
        (
            spec.stop_grace.is_some(),
            spec.interpreter().is_some(),
            spec.condition.is_some(),
            spec.has_folder(),
            (!spec.secrets.is_empty()).then(|| spec.tenant.clone()),
        )
    };
    (&a.queue, &a.kind, a.exclusive, &a.labels, &a.resources, &a.limits, abilities(a))
        == (&b.queue, &b.kind, b.exclusive, &b.labels, &b.resources, &b.limits, abilities(b))
}

/// Whether nothing but its turn can have held a task back.
pub fn is_in_line(row: &TaskRow) -> bool {
    row.progress.state == TaskState::Ready
        && row.progress.last_number() == 0
        && row.spec().serial.is_none()
        && !row.awaits_cache()
}

impl Checker for Order {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        let started = || commit.granted.iter().map(|&token| store.lease(token).0);
        for row in
            started().filter(|row| row.progress.attempts[0].number == 1 && row.progress.attempts.len() == 1)
        {
            let (id, spec) = (row.id(), row.spec());
            if !commit.provenance.reloaded || view.history.was_ever_retried(row) {
                continue;
            }
            // Room that is kept for a task is open to its own tenant's higher priorities, and to no other's.
            let may_use_kept_room = !spec.resources.is_empty()
                && store.live().map(TaskRow::spec).any(|other| {
                    (other.tenant_or_default(), &other.queue) == (spec.tenant_or_default(), &spec.queue)
                        && !other.resources.is_empty()
                        && other.priority.unwrap_or(0) < spec.priority.unwrap_or(0)
                });
            // A start on a tenant's own worker takes nobody's turn.
            let is_shared = view.env.scene.offer_of(&row.progress.attempts[0].worker).tenant.is_none();
            let rivals =
                store.live().filter(|rival| is_in_line(rival) && have_same_places(spec, rival.spec()));
            for rival in rivals.filter(|rival| !commit.wrote(rival.id().seq())) {
                if rival.spec().tenant_or_default() != spec.tenant_or_default() {
                    let missed =
                        self.passed_over.entry((rival.id(), spec.tenant_or_default().into())).or_default();
                    *missed += u32::from(!may_use_kept_room && is_shared);
                    continue;
                }
                let (priority, its_priority) =
                    (spec.priority.unwrap_or(0), rival.spec().priority.unwrap_or(0));
                let is_earlier = rival.id() < id && rival.job().is_none() && row.job().is_none();
                let goes_first = its_priority > priority || (its_priority == priority && is_earlier);
                ensure!(!goes_first, "{id} started before {}", rival.id());
                marks.hit_if(is_earlier, Mark::PriorityOvertook);
            }
        }
        for served in started().map(TaskRow::spec) {
            self.passed_over.retain(|(waiting, _), _| {
                let waiting = store.tasks[&waiting.seq()].spec();
                (waiting.tenant_or_default(), &waiting.queue) != (served.tenant_or_default(), &served.queue)
            });
        }
        let starved = self.passed_over.iter().find(|&(_, &missed)| missed > MOST_TURNS_MISSED);
        starved.map_or(Ok(()), |((id, tenant), missed)| {
            Err(format!("{id} waited while {tenant} had {missed} turns"))
        })
    }

    /// Turns are not stored, so they start over with each epoch.
    fn observe(&mut self, _: &View, fact: &Fact, _: &mut Marks) -> Verdict {
        if let Fact::Serving(..) = fact {
            self.passed_over.clear();
        }
        Ok(())
    }
}
