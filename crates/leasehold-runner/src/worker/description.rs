//! What a command is told about the rest of its task.

use leasehold_client::internal::{Assignment, Verbs};
use leasehold_model::DEFAULT_NAME;

use super::invocation::MOST_STRING_BYTES;
use crate::context::Description;

/// Takes the fields that nothing else reads out of the assignment.
pub fn describe(assignment: &mut Assignment, verbs: &Verbs) -> Description {
    let (about, token) = (std::mem::take(&mut assignment.about), assignment.terms.token);
    Description {
        id: token.task,
        attempt: token.attempt,
        last_try: assignment.situation.is_last_try,
        name: about.name,
        key: about.key,
        queue: about.queue.unwrap_or_else(|| DEFAULT_NAME.into()),
        job: assignment.job,
        schedule: about.schedule,
        parent: about.parent,
        workdir: assignment.workdir.clone(),
        files: verbs.folder().map(|folder| folder.to_string_lossy().into_owned()),
        trees: verbs.trees().to_vec(),
        meta: about.meta,
        traceparent: about.traceparent,
    }
}

/// A confined handler finds no text of the submitter's among these. It can ask for that with `ctx task`.
pub fn variables(task: &Description, is_confined: bool) -> impl Iterator<Item = (String, String)> {
    let mut variables = vec![
        ("TASK_QUEUE", Some(task.queue.clone())),
        ("PARENT_ID", task.parent.map(|parent| parent.to_string())),
        ("LAST_TRY", Some(task.last_try.to_string())),
        ("FILES", task.files.clone()),
    ];
    if !is_confined {
        let meta = serde_json::to_string(&task.meta).ok().filter(|meta| meta.len() <= MOST_STRING_BYTES);
        variables.extend([
            ("TASK_NAME", task.name.clone()),
            ("TASK_KEY", task.key.clone()),
            ("SCHEDULE", task.schedule.clone()),
            ("META", Some(meta.unwrap_or_else(|| "too-large-see-leasehold-ctx-task".into()))),
        ]);
    }
    variables.into_iter().filter_map(|(name, value)| Some((format!("LEASEHOLD_{name}"), value?)))
}
