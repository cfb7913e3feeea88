//! Submitting a batch's tasks, such that one which is refused holds up only the rest of its series.

use std::cell::OnceCell;
use std::collections::HashMap;

use futures_util::future::try_join_all;
use leasehold_client::{Error, Refusal, TaskSpec, code};

/// What has become of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Stored,
    /// It, or one before it in its series, was refused for a reason that may pass.
    NotNow(Refusal),
    Never(Refusal),
}

/// A task on its way. It keeps its verdict even if the delivery as a whole is given up.
pub struct Entry {
    pub id: i64,
    pub task: TaskSpec,
    pub verdict: OnceCell<Verdict>,
}

/// Gives each entry a verdict, unless it fails for a reason that is no task's own. `submit` stores all or
/// none.
pub async fn deliver(
    entries: &[Entry],
    submit: impl AsyncFn(&[&Entry]) -> Result<(), Error>,
) -> Result<(), Error> {
    let all: Vec<_> = entries.iter().collect();
    if all.len() > 1 && try_together(&all, &submit).await?.is_none() {
        return Ok(());
    }
    let (mut groups, mut series) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for entry in entries {
        match &entry.task.serial {
            Some(serial) => series.entry((entry.task.tenant_or_default(), serial)).or_default().push(entry),
            None => groups.push(vec![entry]),
        }
    }
    groups.extend(series.into_values());
    try_join_all(groups.iter().map(|group| deliver_in_order(group, &submit))).await?;
    Ok(())
}

/// Halves what it sends after each refusal, until the task that is refused stands alone.
async fn deliver_in_order(
    mut rest: &[&Entry],
    submit: &impl AsyncFn(&[&Entry]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut count = rest.len();
    while !rest.is_empty() {
        let (first, others) = rest.split_at(count.min(rest.len()));
        match try_together(first, submit).await? {
            None => (rest, count) = (others, first.len() * 2),
            Some(_) if first.len() > 1 => count = first.len() / 2,
            Some(refusal) if is_for_good(&refusal) => {
                decide(first, &Verdict::Never(refusal));
                rest = others;
            }
            Some(refusal) => {
                decide(rest, &Verdict::NotNow(refusal));
                break;
            }
        }
    }
    Ok(())
}

/// Gives the refusal, if they are not stored.
async fn try_together(
    entries: &[&Entry],
    submit: &impl AsyncFn(&[&Entry]) -> Result<(), Error>,
) -> Result<Option<Refusal>, Error> {
    match submit(entries).await {
        Ok(()) => {
            decide(entries, &Verdict::Stored);
            Ok(None)
        }
        Err(Error::Refused(refusal)) if refusal.code != code::UNAUTHENTICATED => Ok(Some(refusal)),
        Err(error) => Err(error),
    }
}

fn decide(entries: &[&Entry], verdict: &Verdict) {
    for entry in entries {
        entry.verdict.get_or_init(|| verdict.clone());
    }
}

/// `forbidden` is not among these, since the relay may have been given the wrong token. Nor is an unknown
/// code.
fn is_for_good(refusal: &Refusal) -> bool {
    [code::INVALID, code::TOO_LARGE, code::CONFLICT, code::UNREADABLE].contains(&refusal.code.as_str())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[tokio::test]
    async fn a_series_goes_on_past_a_refusal_for_good_and_stops_at_one_for_now() {
        let entry = |id| {
            let task = TaskSpec::shell("true").serial(if id < 8 { "first" } else { "second" });
            Entry { id, task, verdict: OnceCell::new() }
        };
        let entries: Vec<_> = (0..10).map(entry).collect();
        let (invalid, overloaded) =
            (Refusal::new(code::INVALID, "no"), Refusal::new(code::OVERLOADED, "later"));
        let stored = RefCell::new(Vec::new());
        let submit = async |entries: &[&Entry]| {
            for (id, refusal) in [(5, &overloaded), (2, &invalid)] {
                if entries.iter().any(|entry| entry.id == id) {
                    return Err(refusal.clone().into());
                }
            }
            stored.borrow_mut().extend(entries.iter().map(|entry| entry.id).filter(|id| *id < 8));
            Ok(())
        };
        deliver(&entries, submit).await.unwrap();

        assert_eq!(*stored.borrow(), [0, 1, 3, 4]);
        for entry in entries {
            let expected = match entry.id {
                2 => Verdict::Never(invalid.clone()),
                5..8 => Verdict::NotNow(overloaded.clone()),
                _ => Verdict::Stored,
            };
            assert_eq!(entry.verdict.get(), Some(&expected), "{}", entry.id);
        }
    }
}
