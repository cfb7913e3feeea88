//! The trees that anything names, and the cache of results.

use std::collections::BTreeSet;

use leasehold_model::{Digest, JobState};
use leasehold_record::{Batch, CacheWrite, TreeUse, TreeUser};
use leasehold_store::{Store, TreeCursor};

use crate::fixtures::*;
use crate::place::Place;

on_every_database!(
    trees_are_named_for_as_long_as_their_user_is_kept,
    the_cache_is_apart_for_each_tenant_and_forgets_what_is_unused,
);

pub async fn named_trees(store: &dyn Store) -> BTreeSet<(String, Digest)> {
    let (mut named, mut cursor) = (BTreeSet::new(), Some(TreeCursor::START));
    while let Some(after) = cursor {
        let page = store.named_trees(after).await.unwrap();
        named.extend(
            page.items.iter().flat_map(|user| user.trees.iter().map(|tree| (user.tenant.clone(), *tree))),
        );
        cursor = page.next;
    }
    named
}

fn uses(user: TreeUser, trees: &[u32]) -> TreeUse {
    TreeUse { user, tenant: "t".into(), trees: trees.iter().map(|&number| tree(number)).collect() }
}

fn of_t(numbers: impl IntoIterator<Item = u32>) -> BTreeSet<(String, Digest)> {
    numbers.into_iter().map(|number| ("t".into(), tree(number))).collect()
}

async fn trees_are_named_for_as_long_as_their_user_is_kept(place: &Place) {
    let store = place.activate().await;
    let schedule = || TreeUser::Schedule("t".into(), "nightly".into());
    let mut all = vec![
        uses(TreeUser::Task(1), &[1]),
        uses(TreeUser::Filed(1), &[2]),
        uses(TreeUser::Plan(1, 1), &[3]),
        uses(TreeUser::Task(2), &[4]),
        uses(schedule(), &[5, 6]),
    ];
    // They are more than one page holds.
    all.extend((10..6000).map(|number| uses(TreeUser::Saved(1, format!("name {number}")), &[number])));
    let jobs = vec![create_job(job(1, "t", None), job_progress(JobState::Failed, 5))];
    store
        .write(Batch {
            uses: all,
            jobs,
            ..tasks([create(plain(1), with_context(succeeded(5))), create(plain(2), ready())])
        })
        .await;
    assert_eq!(named_trees(&*store).await, of_t((1..=6).chain(10..6000)));

    store.write(Batch { uses: vec![uses(schedule(), &[7])], ..Batch::default() }).await;
    store.tour(&before(9)).await;
    assert_eq!(named_trees(&*store).await, of_t([4, 7]));
    store.write(Batch { uses: vec![uses(schedule(), &[])], ..Batch::default() }).await;
    assert_eq!(named_trees(&*store).await, of_t([4]));
}

async fn the_cache_is_apart_for_each_tenant_and_forgets_what_is_unused(place: &Place) {
    let store = place.activate().await;
    let write = async |cache| store.write(Batch { cache, ..Batch::default() }).await;
    let keys = || {
        Vec::from_iter(
            [("t", 1), ("other", 1), ("t", 2), ("t", 3)].map(|(tenant, key)| (tenant.into(), tree(key))),
        )
    };
    let entry = |number| cache_write("t", number, 0).entry;
    write(vec![cache_write("t", 1, 5), cache_write("t", 2, 5)]).await;
    assert_eq!(store.cached(keys(), usize::MAX).await.unwrap(), [entry(1), None, entry(2), None]);
    assert_eq!(store.cached(keys(), 0).await.unwrap(), [entry(1), None]);

    let used = |number| CacheWrite { entry: None, ..cache_write("t", number, 20) };
    write(vec![used(2), used(3)]).await;
    store.tour(&before(9)).await;
    assert_eq!(store.cached(keys(), usize::MAX).await.unwrap(), [None, None, entry(2), None]);
    assert_eq!(named_trees(&*store).await, of_t([2]));
}
