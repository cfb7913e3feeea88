//! The parents whose children are just being retried.
//!
//! A retry makes the parent ready first, since only the engine can say whether it may be retried and what it forgets.
//! Its next attempt could then reach a join before the children have had their turn, see their old failures, and
//! fail again. So a parent is listed here from before its retry until after its children's, and its joins wait.

use foldhash::HashMap;
use leasehold_model::TaskId;
use tokio::sync::watch;

/// For each parent, how many retries are at work on it.
#[derive(Default)]
pub(crate) struct Revivals(watch::Sender<HashMap<TaskId, usize>>);

/// Keeps some parents listed until it is dropped.
pub(crate) struct Revival<'a> {
    revivals: &'a Revivals,
    parents: Vec<TaskId>,
}

impl Revivals {
    pub(crate) fn begin(&self, parents: Vec<TaskId>) -> Revival<'_> {
        self.0.send_if_modified(|listed| {
            for parent in &parents {
                *listed.entry(*parent).or_default() += 1;
            }
            false
        });
        Revival { revivals: self, parents }
    }

    pub(crate) async fn until_done(&self, parent: TaskId) {
        let _ = self.0.subscribe().wait_for(|listed| !listed.contains_key(&parent)).await;
    }
}

impl Revival<'_> {
    pub(crate) fn parents(&self) -> &[TaskId] {
        &self.parents
    }
}

impl Drop for Revival<'_> {
    fn drop(&mut self) {
        self.revivals.0.send_modify(|listed| {
            for parent in &self.parents {
                match listed.get_mut(parent) {
                    Some(count @ 2..) => *count -= 1,
                    _ => _ = listed.remove(parent),
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_join_waits_for_every_retry_of_its_own_task_and_for_no_other() {
        let (revivals, [parent, other]) = (Revivals::default(), [1, 2].map(|seq| TaskId::new(seq, 7)));
        let (first, second) = (revivals.begin(vec![parent]), revivals.begin(vec![parent]));
        assert!(revivals.until_done(other).now_or_never().is_some());
        let mut join = Box::pin(revivals.until_done(parent));
        drop(first);
        assert!((&mut join).now_or_never().is_none());
        drop(second);
        assert!(join.now_or_never().is_some() && revivals.0.borrow().is_empty());
    }
}
