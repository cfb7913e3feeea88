//! Making the task that failed work has asked for.
//!
//! It is never refused for lack of room: the work that has failed is no longer unfinished, and leaves its own.

use std::sync::Arc;

use leasehold_model::{Failure, Json, ON_FAILURE_OF, TraceParent};
use leasehold_record::{Firing, OnFailure, Spanned};
use serde_json::json;

use super::submit::Making;
use super::task::Scheduling;
use super::{Chore, Engine};
use crate::Incident;

/// Work that has failed.
pub(super) struct Fallen {
    pub on_failure: Arc<OnFailure>,
    pub id: String,
    /// The id of its job if it is in one, and else its own.
    pub unit: String,
    pub name: Option<String>,
    pub tenant: Arc<str>,
    pub queue: Arc<str>,
    pub firing: Option<Arc<Firing>>,
    pub error: Option<Failure>,
    pub span: Option<TraceParent>,
}

impl Engine {
    /// A task has just failed for good.
    pub(super) fn note_failed_task(&mut self, seq: u64) {
        let task = self.task(seq);
        let Some(on_failure) = task.profile.on_failure.clone() else { return };
        let fallen = Fallen {
            id: task.id.to_string(),
            unit: task.member().map_or_else(|| task.id.to_string(), |member| member.job.to_string()),
            name: self.step_name(task).or_else(|| on_failure.work.clone()),
            tenant: task.profile.tenant.clone(),
            queue: task.profile.queue.clone(),
            firing: task.firing().cloned(),
            error: task.progress().error.as_deref().cloned(),
            span: self.context_of_task(seq, Spanned::Task(task.id)),
            on_failure,
        };
        self.chores.push_back(Chore::OnFailure(Box::new(fallen)));
    }

    /// It is a chore, since the tasks of a batch and of a step must have consecutive numbers.
    pub(super) fn make_on_failure(&mut self, fallen: Fallen) {
        let Fallen { on_failure, id, unit, name, tenant, queue, firing, error, span } = fallen;
        let Some(mut spec) = on_failure.spec() else {
            let consequence = "no task is made for this failure".into();
            return self
                .draft
                .log(Incident::Unreadable { what: format!("the on_failure of {id}"), consequence });
        };
        let (code, message) = error.map(|error| (error.code, error.message)).unzip();
        let schedule = firing.as_ref().map(|firing| &firing.schedule);
        let input = json!({"code": code, "message": message, "id": id, "name": name, "schedule": schedule});
        spec.input = Json::from_value(&input).ok();
        spec.tenant = Some(tenant.to_string());
        spec.queue.get_or_insert_with(|| queue.to_string());
        spec.name.get_or_insert_with(|| "on_failure".into());
        spec.meta.insert(ON_FAILURE_OF.into(), unit);
        let scheduling = Scheduling::acquire(&spec, &mut self.ledger);
        self.create_task(Making::Alone(Arc::new(spec)), scheduling, None, self.trace_under(span));
    }
}
