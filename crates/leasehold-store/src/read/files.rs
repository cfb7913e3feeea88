//! Reads the entries of the cache, and the trees that anything names.

use std::collections::BTreeMap;

use leasehold_model::Digest;
use leasehold_record::CacheEntry;

use super::View;
use crate::aside::Record;
use crate::database::{Row, values};
use crate::layout::files::{decode_cached, decode_trees};
use crate::weight::Budget;
use crate::{Listing, NamedTrees, Result, TreeCursor};

/// How many rows one page of trees is read from.
const ROWS_PER_PAGE: usize = 5000;

pub(crate) fn cached(
    view: View,
    keys: &[(String, Digest)],
    most_bytes: usize,
) -> Result<Vec<Option<CacheEntry>>> {
    let numbered =
        || (0_u64..).zip(keys).map(|(place, (tenant, key))| values![place, &**tenant, key.as_ref()]);
    let sql = "SELECT ?1, length(value) FROM cache WHERE tenant = ?2 AND key = ?3";
    let sizes =
        view.snapshot.query_each(sql, numbered())?.into_iter().map(|mut row| Ok((row.int()?, row.int()?)));
    let sizes = sizes.collect::<Result<BTreeMap<usize, usize>>>()?;
    let mut budget = Budget::new(most_bytes);
    let count = sizes.iter().find(|(_, bytes)| !budget.take(**bytes)).map_or(keys.len(), |(place, _)| *place);

    let mut entries = vec![None; count];
    let present = numbered().take(count).enumerate().filter(|(place, _)| sizes.contains_key(place));
    let sql = "SELECT ?1, value FROM cache WHERE tenant = ?2 AND key = ?3";
    for mut row in view.snapshot.query_each(sql, present.map(|(_, row)| row))? {
        let place: usize = row.int()?;
        let (tenant, key) = &keys[place];
        let record = Record::Other(format!("the entry {key} of the cache"));
        entries[place] = view.aside.skip(record, decode_cached(tenant, *key, &row.bytes()?))?;
    }
    Ok(entries)
}

pub(crate) fn named_trees(view: View, cursor: TreeCursor) -> Result<Listing<NamedTrees, TreeCursor>> {
    let limit = ROWS_PER_PAGE as u64;
    let (rows, after_table) = match &cursor {
        TreeCursor::Uses(owner, name) => {
            let sql = "SELECT tenant, trees, owner, name FROM tree_uses WHERE (owner, name) > (?1, ?2)
                ORDER BY owner, name LIMIT ?3";
            let cache = TreeCursor::Cache(String::new(), Vec::new());
            (view.snapshot.query(sql, &values![*owner, &name[..], limit])?, Some(cache))
        }
        TreeCursor::Cache(tenant, key) => {
            let sql = "SELECT tenant, trees, key FROM cache WHERE (tenant, key) > (?1, ?2) ORDER BY tenant, key LIMIT ?3";
            (view.snapshot.query(sql, &values![&**tenant, &key[..], limit])?, None)
        }
    };
    let read = |mut row: Row| {
        let tenant = row.text()?;
        let trees = decode_trees(&tenant, &row.bytes()?)?;
        let next = match cursor {
            TreeCursor::Uses(..) => TreeCursor::Uses(row.int()?, row.bytes()?),
            TreeCursor::Cache(..) => TreeCursor::Cache(tenant.clone(), row.bytes()?),
        };
        Ok((NamedTrees { tenant, trees }, next))
    };
    let (items, mut cursors): (Vec<_>, Vec<_>) = rows.into_iter().map(read).collect::<Result<_>>()?;
    Ok(Listing { next: if items.len() == ROWS_PER_PAGE { cursors.pop() } else { after_table }, items })
}
